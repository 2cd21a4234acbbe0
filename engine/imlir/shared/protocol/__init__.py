"""All that crosses between the session and the worker. `requests.py` is the list."""
