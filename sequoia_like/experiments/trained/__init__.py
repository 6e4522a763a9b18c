"""Using a finished run: predicting, acting, exporting and going on with a further task."""
