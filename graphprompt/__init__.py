"""The application: configs, data, the training loop and the command line."""
