"""Starts TensorBoard and XProf for a request, and passes requests on to them."""
