"""What a script saves under mldiag loads and runs where there is no mldiag."""

from tests.support.user import warnings_in

SAVE = """
    import cloudpickle, dill, pickle, torch

    class Own(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    class Inheriting(torch.optim.Adagrad):
        pass

    def optimizer_of(kind):
        weight = torch.nn.Parameter(torch.ones(1))
        weight.grad = torch.ones(1)
        return kind([weight], lr=0.25)

    own, inheriting, plain = map(optimizer_of, (Own, Inheriting, torch.optim.SGD))
    dill.settings["recurse"] = True
    for library in (cloudpickle, dill):
        with open(f"{library.__name__}.pkl", "wb") as file:
            library.dump([own.step, inheriting.step, plain.step], file)
    # Loading replaces the methods of the class that was saved.
    copy = pickle.loads(cloudpickle.dumps(own))
    for _ in range(5):
        copy.step()
"""
LOAD = """
    import pickle, sys
    sys.modules["mldiag"] = None
    for name in ("cloudpickle", "dill"):
        with open(f"{name}.pkl", "rb") as file:
            steps = pickle.load(file)
        weights = [step.__self__.param_groups[0]["params"][0] for step in steps]
        for step, weight in zip(steps, weights):
            weight.grad = weight.new_ones(1)
            step()
        print([weight.item() for weight in weights])
"""


def test_a_scripts_own_optimizer_class_is_saved_without_the_hooks(user):
    done = user.run(user.script(SAVE, prelude=""))
    assert (user.latest().step, warnings_in(done.stderr)) == (4, [])
    assert user.call(user.script(LOAD, prelude="")).stdout == "[0.75, 0.75, 0.75]\n" * 2


def test_a_hooked_method_is_saved_by_its_name_also_where_the_class_inherits_it(user):
    (user.folder / "library.py").write_text("class Base:\n def fit(self): return 7\nclass Model(Base): pass")
    save = """
        import cloudpickle, library, pickle
        from mldiag.probe.hooks.library import LibraryPatcher
        LibraryPatcher("it").phase(library.Model, "fit", "fitting")
        with open("fit.pkl", "wb") as file:
            pickle.dump(library.Model.fit, file)
            cloudpickle.dump(library.Model().fit, file)
    """
    load = """
        import pickle, sys
        sys.modules["mldiag"] = None
        with open("fit.pkl", "rb") as file:
            print(pickle.load(file)(None), pickle.load(file)())
    """
    user.run(user.script(save))
    assert user.call(user.script(load, prelude="")).stdout == "7 7\n"
