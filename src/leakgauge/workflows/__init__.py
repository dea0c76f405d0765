"""One module or package per command: plan, run, controls, findings."""
