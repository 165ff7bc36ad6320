"""Live runs: what the handlers and the framework-free scopes report to.

A handler translates its framework's events into a tree of frames:

    root = Frame(ambient.current(), policy, "support", kind="agent", entry=True)
    call = ModelCall(root, policy, request=request)   # may raise; else the request may go
    call.stream("some text")                          # may raise
    call.finish(reply, usage)                         # may raise
    tool = ToolRun(root, policy, call=tool_call)      # may raise; else the body may run
    tool.finish(result)
    root.close()                                      # raises a trip that was swallowed

`policy` is `guard.policy`, or None from a handler that only follows a run already guarded.
A second handler that sees the same event calls `frame.see(policy)`. Any frame can end with
`frame.close(error)`, more than once. One that is dropped while open ends as abandoned.
Pass what a callback raises to `handlers.contain`.
"""
