"""Destinations in Google Cloud. They run in training images, so they avoid Google's large clients."""
