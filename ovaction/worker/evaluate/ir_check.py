"""An IR's way through the stages. Its only test is the comparison with its source."""

import dataclasses

from msgspec.structs import replace

from ovaction.protocol import Check
from ovaction.records.results import Result
from ovaction.worker.context import Context
from ovaction.worker.evaluate.copies import compared_with_source, source_of
from ovaction.worker.evaluate.likeness import failed
from ovaction.worker.faults import Fault
from ovaction.worker.formats.ir_file import read_ir
from ovaction.worker.runtimes.sessions import hooks_from
from ovaction.worker.runtimes.version import MEMORY_FACTOR


def ir_result(job: Check, context: Context) -> Result:
    """Raises a Fault where the IR can't be read or compiled."""
    ir = read_ir(job.model.path)
    context.watch([ir.path, *job.model.weights])
    if job.until == "validate":
        return Result("passed", "validate")
    # Validation must work where OpenVINO is not installed.
    from ovaction.worker.formats.ir_model import in_order_of, interface_of_ir, load_ir

    context.wait_for_memory(ir.size * MEMORY_FACTOR)
    context.enter("import")
    model = load_ir(ir)
    result = Result("passed", "import", interface=interface_of_ir(model), memory_growth=ir.size)
    if job.until == "import":
        return result
    try:
        source = source_of(job, hooks_from(job.hooks), context)
        model, interface = in_order_of(source.graph, model)
    except Fault as fault:
        return failed(result, fault)
    copy = dataclasses.replace(source, model=job.model, interface=interface, ir=ir)
    context.enter("compile", so_far=result)
    session = copy.session_with(model, source.graph)
    context.hold(session)
    session.compile()
    result = replace(result, stage="compile", computed_in=session.computed_in)
    return compared_with_source(result, source, copy, session, context)
