"""The small web server behind the meter's page and the coordinator's.

Python's `http.server` parses the requests. What is here are the guards that a page on a home network needs, and that a
web framework would leave to us as well: a token beyond loopback, no posts from other sites, and limits on clients,
sizes and time.

Read `messages` for what a route takes and gives, `server` for listening, and `handler` for the checks on one request.
`addresses` reads `--page`.
"""
