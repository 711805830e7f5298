"""The scalars in the event files that a script writes."""

import struct

from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto import event_pb2

from mldiag.store.formats.tfscalars import scalars_in
from tests.support.event_records import framed


@given(st.text(min_size=1), st.integers(-(2**63), 2**63 - 1), st.floats(width=32, allow_nan=False))
def test_every_form_of_a_scalar_reads_as_protobuf_wrote_it(tag, step, number):
    scalars = {"plugin_data": {"plugin_name": "scalars"}}
    forms = [
        {"simple_value": number},
        {"tensor": {"dtype": "DT_FLOAT", "float_val": [number], "tensor_shape": {}}, "metadata": scalars},
        {"tensor": {"dtype": "DT_DOUBLE", "double_val": [number]}},
        {"tensor": {"dtype": "DT_FLOAT", "tensor_content": struct.pack("<f", number)}, "metadata": scalars},
    ]
    others = [
        {"tensor": {"dtype": "DT_FLOAT", "float_val": [1], "tensor_shape": {"dim": [{"size": 1}]}}},
        {
            "tensor": {"dtype": "DT_FLOAT", "float_val": [1]},
            "metadata": {"plugin_data": {"plugin_name": "x"}},
        },
        {"histo": {"min": 1}},
    ]
    values = [{"tag": tag, **form} for form in forms + others]
    event = event_pb2.Event(step=step, wall_time=5, summary={"value": values})
    assert scalars_in(framed(event.SerializeToString())) == [(tag, step, 5, number)] * len(forms)


@given(st.binary())
def test_any_other_bytes_are_passed_over(payload):
    assert scalars_in(framed(b"\x2a" + bytes([len(payload) % 128]) + payload)) == []
