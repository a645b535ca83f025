# The folder's lock, the progress display and the table that ends a run.
from tilewright.commands.watch import Watch
from tilewright.report.terminal import print_summary


def wants_calm():
    """Not for a dry run, a module, or a user who has asked Snakemake for more or less."""
    output = workflow.output_settings
    if IS_MODULE or not workflow.is_main_process or "--no-hooks" in sys.argv:
        return False
    return not (output.dryrun or output.verbose or output.printshellcmds or output.quiet or output.debug_dag)


def show_current_summary():
    with plain_errors():
        print_summary(planner.rows(), RESULTS)


def watch_the_terminal():
    for handler in logger.handlers if wants_calm() else ():
        if handler.name == "DefaultStreamHandler":
            handler.filters.insert(0, watch := Watch(show_current_summary))
            return watch
    return None


WATCH = watch_the_terminal()


def finish(failed):
    if WATCH:
        WATCH.display.stop()
    with plain_errors():
        rows = planner.finish(failed)
        print_summary(rows, RESULTS)
        if WATCH and failed:
            WATCH.explain_failed_steps({row["job"] for row in rows if row["reason"]})
        if not (stops_early() or workflow.touch) and (unmet := list(planner.unmet_requests(failed))):
            more = f" So it is with {len(unmet) - 1:,} more." if unmet[1:] else ""
            raise TilewrightError(unmet[0] + more)


onstart:
    with plain_errors():
        planner.start()
    if WATCH:
        WATCH.start()


onsuccess:
    finish(failed=False)


onerror:
    finish(failed=True)
