"""What every side shares, and all that a deployment needs: the wire models, settings, and the HTTP client."""
