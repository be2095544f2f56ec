"""Real workers and senders, under seeded faults, and then a check of every promise. `make chaos` runs it.

stories, attendant   the senders, and whoever answers requests and resumes stopped tasks
tales/               stories of one promise each, which bring their own checks
app, plain_worker    what the workers run; both write their side effects to the ledger
workflows            a part of the app, for workers whose claims a crash can lose, and which are deployed again
talkers              the rest of the app: an agent in each runtime
hosts, nursery       the workers' processes
network, wire        where the workers run, and how they reach Postgres
faults, mutants      what goes wrong
neighbours, street   tasks that behave badly beside innocent ones, and the code of both
checker, report      what must hold all the same, and what the run went through
"""
