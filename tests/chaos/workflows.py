"""The app's workflows alone. A worker that serves nothing else does not wait for the disk when it claims."""

from noeta_pg import App
from tests.chaos.app import lookout, order, parcel

app = App()
for workflow in (order, parcel, lookout):
    app.add(workflow)
