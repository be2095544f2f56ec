"""Stories of one promise each. A tale is told by calls that are safe to repeat, and then checks what came of them."""

from tests.chaos.tales import conversations, erasing, limits, schedules, tenants, workflows

TALES = {
    tale.title(): tale
    for module in (conversations, workflows, tenants, erasing, schedules, limits)
    for tale in module.TALES
}
