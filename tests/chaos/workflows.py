"""The app's workflows alone. A worker that serves nothing else does not wait for the disk when it claims."""

from noeta_pg import App
from tests.chaos.app import (
    beat,
    caller,
    churn,
    debounce,
    double,
    guest,
    lookout,
    order,
    parcel,
    refund,
    relay,
    sink,
    till,
)

app = App()
for workflow in (order, parcel, lookout, till, refund, relay, sink, double, beat, debounce, guest, caller, churn):
    app.add(workflow)
