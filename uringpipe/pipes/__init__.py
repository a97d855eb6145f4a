"""The datapipes. Their public names are on the uringpipe package."""
