"""What a stack sample says about the training loop."""

from mldiag.probe.recording.loop_position import current_stack, has_left_loops


def test_a_stack_shows_whether_the_loop_of_the_steps_has_been_left():
    def update():
        return current_stack()

    def train():
        for _ in range(1):
            for _ in range(1):
                step = update()
                same_step = current_stack()
            between_epochs = update()
        return step, [same_step, between_epochs, update()]

    step, places = train()
    assert [has_left_loops(step, place) for place in [*places, current_stack()]] == [False, False, True, True]
    assert not has_left_loops(update(), current_stack())  # no loop of the script's made that step
