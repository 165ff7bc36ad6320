"""All that we use of the HTTP clients beyond their public APIs, in a module for each.

None has a hook that sees every attempt of a client which exists already, and can refuse it. So each
module wraps the method that sends one request. It gives `_sending` a function that transmits a
body, and passes every other request straight through.
"""
