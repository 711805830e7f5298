import itertools

from mldiag.model.secret_hints import may_hold_secret
from mldiag.model.secrets import Masker, names

VALUE = "aB3dE5gH7jK9mN1pQ"
ENDINGS = """
    password passwd passphrase passcode secret apikey accesskey privkey authkey credential creds authorization
    token tokens key keys pwd pass pw auth cookie cookies pat jwt bearer sessionid sig signature
"""


def learns(name, value):
    masker = Masker()
    masker.learn_environment({name: value})
    return bool(masker.values)


def test_every_variable_that_the_masker_would_learn_from_is_let_through():
    words = [*ENDINGS.split(), *map("_".join, names._PAIRS), *names._SERVICES, *names._FORMS]
    forms = ("{}", "MY_{}", "DB_{}", "hf_{}_value", "{}_PROD")
    variables = [(form.format(word).upper(), VALUE) for form, word in itertools.product(forms, words)]
    values = ("{}=" + VALUE, '{{"{}": "' + VALUE + '"}}', "https://host/x?{}=" + VALUE)
    variables += [("PLAIN", value.format(word)) for value, word in itertools.product(values, words)]
    variables += [("PLAIN", f"postgres://user:{VALUE}@host/db"), ("PATH", f"s3://user:{VALUE}@host")]
    learned = [variable for variable in variables if learns(*variable)]
    assert len(learned) > 150
    assert [variable for variable in learned if not may_hold_secret(*variable)] == []


def test_ordinary_variables_are_not():
    variables = {"PATH": "/usr/bin:/bin", "PWD": "/home/a", "LANG": "C.UTF-8", "OMP_NUM_THREADS": "1"}
    assert not any(itertools.starmap(may_hold_secret, variables.items()))
