"""Shows runs in Google Cloud's own consoles. A console is one file, and one line in ``publishing``.

It reads what the store already has, so the agent, the console and the command line publish alike. It runs in
training images, where Google's generated clients would be too heavy, so ``rest`` uses only google-auth.
"""
