"""Who gets into the console. docs/console/access.md describes the ways.

``gate`` stands before every route, however the console is served. ``sign_in`` admits to a console that
is served alone, where ``peers`` recognises its owner and ``own_token`` keeps the token that it makes itself.
``handover`` leads from an embedded console to viewers on another host name, by the signed
links of ``grants``, and ``passes`` receives them there.
"""
