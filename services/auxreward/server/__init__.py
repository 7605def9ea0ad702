"""The server. Requests pass `gateway` and `guard`, then go to `predictions` or to the routes in `app`."""
