"""The patterns by which the scanner recognises names, separators and values in printed text."""

from mldiag.model.secrets.patterns import pattern

# Each starts with a literal, which the regex engine finds quickly. The rest rules out what is on every line
# of a training log, such as tokens_per_second.
HINTS = [
    pattern(rf"{hint}[a-z\d_.-]{{0,80}}")
    for hint in (
        r"pa(?:ss(?!e[ds]|ing|age)|t(?![a-z]))",
        r"token(?!iz|s?[_ ]per|s?/|_id|s?[:= ]{1,12}\d{1,10}(?![\w-]))",
        r"key",
        r"cre(?:t|d)",
        r"auth(?!or\b|ent)",
        r"pw",
        r"sig(?:nature)?(?![a-z])",
        r"co(?:okie|nn(?:ection)?_?str)",
        r"jwt",
        r"webhook_?url",
    )
]
NAME_BACKWARDS = pattern(r"(?:(?![nrt]\\|[\dA-F]{2}%)[\w.-]){0,80}")
WORD_BEFORE = pattern(r"([A-Za-z]{1,16})([ /])$")
CLOSING = r"""(?P<closing>\\{0,7}["']\]?|&quot;|&\#34;|\*\*|`|\])?"""
SEPARATOR = pattern(
    rf"{CLOSING}(?:"
    r"(?P<equals>(?:: ?(?:str|bytes|Optional\[str\]))?[ \t]{0,80}"
    r"(?:=>|:=|==(?=[ ]?[\"'])|=(?!=[ ])|->)|%3[Dd])"
    r"|(?P<colon>[ \t]{0,80}:(?!:)(?:\*\*(?!\*))?)"
    r"|(?P<leader>[ ]?(?:\.{3,200}|[ ]-{3,200}):?)"
    r"|(?P<cell>[ \t]{0,200}[|│┃])"
    r"|(?P<comma>,)"
    r"|(?P<tag>>)"
    r"|(?P<html_cell></t[dh]>[ ]{0,8}<td[^<>]{0,80}>)"
    r"|(?P<padding>\t|[ ]{2})"
    r"|(?P<space>[ ](?:(?:is|was|provided|set to|used):?[ ])?)"
    r")[ \t]{0,200}"
)
VALUE_FOLLOWS = pattern(
    r"""(?i)(?:\\{0,7}["'],?[ ]?\\{0,7}["']?|,?[ ])\w{0,12}value\\{0,7}["']?[ ]?[:=][ ]?"""
    r"""|</\w{1,12}>\s{0,8}<value>"""
)
IS_A_NAME = pattern(r"""(?i)(?:name|key)\\{0,7}["']?[ ]?[:=>][ ]?\\{0,7}["']?$""")
OPENING_QUOTE = pattern(r"""[bru]?(\"\"\"|'''|\\{0,7}["']|&quot;|&\#34;|`)""")
STRING_BODY = {quote: pattern(rf"(?:[^{quote}\\\n]|\\.|{quote}{quote}(?=\w))*") for quote in "\"'"}
# What follows the bracket tells a structure from a password that has a bracket in it.
OPENING_BRACKET = pattern(
    r"[a-z_]{2,60}(?:\.[a-z_]{2,60}){1,8}\((?=[\w.]{0,80}[\[(*])|"  # a call with more inside it
    r"(?:[A-Za-z_][\w.]{2,60}(?=[(\[])|[A-Z][A-Za-z]{3,60}(?=\{))?[\[{(]"
    r"""(?=[\[{(]{0,8}(?:[bru]?\\{0,7}["']|\s|\\n|$"""
    r"""|[\w.+/-]{0,200}(?:[,:]?[ ]|=["'\w]{3}|[\]})]+(?:[\s,;.]|$))))"""
)
BLOCK_TEXT = pattern(r"[|>][-+]?\d?[ ]*$")
SCHEME = pattern(r"(?i)(?:Bearer|Basic|Token|Negotiate|Digest|NTLM|Api-?Key|Key|Bot|OAuth) (?=\S)")
BARE = pattern(
    r"""(?:[^\s"'\\,;&%<]|["'](?=\w)|\\(?![nrt"'\\])|%(?!26)|<(?!/|br)"""
    r"""|(?<=[= ])[,;&]|[,;&](?![ ]|"""
    r"""(?:[A-Z][a-z]+ )?(?:[A-Z]?[a-z]{2}|[A-Z]{2}|Id)[\w.-]{0,40}[=:]))*"""
)
QUERY_VALUE = pattern(r"""[^\s"'&\\<)]*""")
COOKIES = pattern(r"""[^\s"'\\;]*(?:; ?[^\s"'\\;]+)*""")
CELL = pattern(r"(?:[^|│┃\n]|\|(?=\S{1,64} +\|))*")
MORE_WORDS = pattern(r"""[ ](?![\w.-]{1,60}[ ]?[=:]|[-#(|│\[])([^\s"'\\,;]+)""")
REFERENCE = pattern(
    r"(?:self|cls|args|opts?|cfg|conf|config|settings|params|kwargs|os|conn|request)[.\[]"
    r"|(?:str|bytes|bool|int|Optional|Union|await|lambda|None(?=\)))(?![\w!@#$%^&*-])|\$[{(]|\{\{"
    r"|(?:\{[\w.]{0,80}\}|<[\w |/-]{0,80}>|<set to [^<>]{1,600}>)(?![^\s,;)])|<[\w.]{1,200} object"
    r"|\[(?:Errno|REDACTED|MASKED|[A-Z]{3,4}\])"
)
LOOK_UP = pattern(r"(?i)(?:^|[._])(?:get|load|read|fetch|input|open|next|tensor|array|environ|getenv)")
MEMBER = pattern(r"(?:/[\w.-]{1,60}){1,8}")
ESCAPED_LINE = pattern(r"(?:[^\\\n]|\\[^n\n]){0,8192}")
HEADING = pattern(r"[A-Za-z_][\w .-]{0,40}")
PRIVATE_KEY = pattern(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
