"""dart's own tasks, one module for each application. Each function draws one instance."""

from dart.envs.desktop.tasks import calc, editor, files, terminal, writer

TASKS = {
    f"{module.__name__.rpartition('.')[2]}/{maker.__name__.replace('_', '-')}": maker
    for module in (terminal, files, editor, calc, writer)
    for maker in module.TASKS
}
