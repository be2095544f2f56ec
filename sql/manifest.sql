-- The noeta kernel. With schema noeta and its ledger in place, `psql -f sql/manifest.sql` loads it; `make migration`
-- turns it into what `noeta-pg install` applies.
--
-- A task is a row, a log and an inbox. Anyone may deliver an item to the inbox. Only the worker that holds the claim
-- appends to the log, and the task's state is the fold of that log. A worker claims a ready task, works, and hands it
-- back with a wait. From then on the task is a row and nothing else, until a delivery or the clock makes it ready.
--
--   start --> ready --claim--> running --append(end)--> ended
--              ^  ^             |   |
--              |  +-lease lapses+   | append(wait)
--              |                    v
--              +--deliver, due-- waiting
--
-- No wake is lost, because a delivery and a hand-back both lock the task's row: _receive tries a new item against the
-- wait, and _wait tries a new wait against the unread items. No write outlives its claim, because _fence checks the
-- epoch and lease under the same lock. No effect is silently repeated, because _seal parks a task that lost its
-- worker with one in flight.
--
-- How to read it. One function a file; names that begin with an underscore are private. A public function gets its
-- tasks from _load, passes each _state through rules of the form `task := noeta._rule(task, ...)`, and gives them
-- all to _save, which writes them and their new events. So a batch and a single call run the same rules.
--
-- The three hot calls first try plain/, which does their commonest cases in one statement. It may always decline, and
-- tests/model/ checks that what it does is what the rules would have done. So change a rule first, and then see whether
-- a plain case must follow or give way.
--
--   signal       _send --------> _deliver_plain, or _check_delivery, _deliver: _load, _receive (_meets, _settle), _save
--   claim        _look, _pick -> _claim_plain, or _claim_each: _load, _grant (_seal), _take, _save
--   append_many  --------------> _append_plain, or _append_all: _load, _fence, _apply (_track, _hand_back), _save
--
-- Lock order. Ancestors first, then by id: (depth, task_id). A call that waits takes all its locks, through _lock,
-- before it writes. claim, renew, sweep and append_many lock in any order, because they skip what is busy. Files' bytes
-- are locked after tasks, by id.

-- Storage
\ir tables.sql
\ir tenants/tables.sql
\ir conversations/tables.sql
\ir tenants/_scope.sql
\ir storage/_state.sql
\ir storage/_lock_rows.sql
\ir storage/_lock.sql
\ir storage/_load.sql
\ir storage/_save.sql

-- Ground: the clock, and checking JSON
\ir core/_now.sql
\ir core/_iso.sql
\ir core/_sender.sql
\ir checks/_object.sql
\ir checks/_field.sql
\ir checks/_id.sql
\ir checks/_count.sql
\ir checks/_readable.sql
\ir checks/_time.sql
\ir checks/_payload.sql
\ir checks/_is_printable.sql
\ir checks/_printable.sql
\ir checks/_batch.sql
\ir checks/_lease.sql
\ir checks/_labels.sql
\ir checks/_protocol.sql
\ir checks/_trim.sql
\ir checks/_is_blank.sql
\ir checks/_casefold.sql
\ir checks/_check_signal_name.sql

-- Starting and ending tasks
\ir tasks/start.sql
\ir tasks/start_many.sql
\ir tasks/_new_id.sql
\ir tasks/_create_task.sql
\ir tasks/_end.sql
\ir tasks/_restart.sql
\ir tasks/label.sql
\ir tasks/_publish.sql

-- The inbox: how anyone reaches a task
\ir inbox/say.sql
\ir inbox/signal.sql
\ir inbox/answer.sql
\ir inbox/cancel.sql
\ir inbox/resume.sql
\ir inbox/deliver.sql
\ir inbox/deliver_many.sql
\ir inbox/offer.sql
\ir inbox/_send.sql
\ir inbox/_check_item.sql
\ir inbox/_check_delivery.sql
\ir inbox/_check_deliveries.sql
\ir inbox/_is_full_cancel.sql
\ir inbox/_first_seq.sql
\ir inbox/_deliver.sql
\ir inbox/_receive.sql
\ir inbox/_note_cancel.sql

-- Claims: how a worker gets a task, and holds it
\ir claims/claim.sql
\ir claims/take.sql
\ir claims/renew.sql
\ir claims/next_due.sql
\ir claims/_claim_options.sql
\ir claims/_claim_each.sql
\ir claims/_bytes_to_read.sql
\ir claims/_grant.sql
\ir claims/_take.sql
\ir claims/_fence.sql
\ir claims/_lease_until.sql
\ir claims/_confirm_lapse.sql
\ir claims/_drop_claim.sql

-- Scheduling: finding the next tasks, by priority and within their keys' limits
\ir scheduling/_schedule.sql
\ir scheduling/_kinds_in.sql
\ir scheduling/_lines_of.sql
\ir scheduling/_in_line.sql
\ir scheduling/_first_due.sql
\ir scheduling/_walked.sql
\ir scheduling/_floor_of.sql
\ir scheduling/_look.sql
\ir scheduling/_move_floor.sql
\ir scheduling/_pick.sql
\ir scheduling/_admit.sql
\ir scheduling/_within_limit.sql
\ir scheduling/_open_lanes.sql
\ir scheduling/_open_shares.sql
\ir scheduling/_lock_lane.sql
\ir scheduling/_held_in.sql
\ir scheduling/_announce_room.sql

-- The log: how the holder writes
\ir log/append.sql
\ir log/append_many.sql
\ir log/_append_each.sql
\ir log/_append_all.sql
\ir log/_load_for_append.sql
\ir log/_is_busy.sql
\ir log/_apply.sql
\ir log/_hand_back.sql
\ir log/_log.sql
\ir log/_log_events.sql
\ir log/_is_kernels.sql
\ir log/_log_part.sql
\ir log/_records.sql

-- The plain cases of the three hot calls, in one statement each
\ir plain/_claim_plain.sql
\ir plain/_append_plain.sql
\ir plain/_deliver_plain.sql
\ir plain/_is_small.sql
\ir plain/_is_name.sql
\ir plain/_all_but.sql

-- Waits
\ir waits/matches_wake.sql
\ir waits/_wait.sql
\ir waits/_begin_wait.sql
\ir waits/_try_unread.sql
\ir waits/_check_arm.sql
\ir waits/_arms.sql
\ir waits/_logged_wait.sql
\ir waits/_meets.sql
\ir waits/_due_at.sql
\ir waits/_settle.sql
\ir waits/_close_wait.sql
\ir waits/_give_up_wait.sql

-- Requests: approvals and questions
\ir requests/_set_requests.sql
\ir requests/_open_request.sql
\ir requests/_check_questions.sql
\ir requests/_accept_answer.sql
\ir requests/_note_edit.sql
\ir requests/_read_answers.sql
\ir requests/_read_answer.sql
\ir requests/_read_answer_label.sql
\ir requests/_read_answer_list.sql
\ir requests/_close_requests.sql
\ir requests/_withdraw_requests.sql

-- Children
\ir children/_spawn.sql
\ir children/_check_children.sql
\ir children/_check_unheard.sql
\ir children/_await_children.sql
\ir children/_recount_groups.sql
\ir children/_report_ends.sql
\ir children/_cancel_children.sql

-- Timers
\ir timers/_set_timers.sql
\ir timers/_fire_timers.sql
\ir timers/_fire.sql

-- Recovery
\ir recovery/sweep.sql
\ir recovery/_next_queue.sql
\ir recovery/_promote.sql
\ir recovery/_lapse.sql
\ir recovery/_track.sql
\ir recovery/_land.sql
\ir recovery/_check_activity.sql
\ir recovery/_check_cleanup.sql
\ir recovery/_cleanup_ended.sql
\ir recovery/_has_effect.sql
\ir recovery/_must_park.sql
\ir recovery/_seal.sql
\ir recovery/_park.sql
\ir recovery/_doubt.sql
\ir recovery/_settle_doubt.sql
\ir recovery/_awaits_resume.sql
\ir recovery/_without.sql

-- Unique keys
\ir keys/tables.sql
\ir keys/_take_key.sql
\ir keys/_free_key.sql
\ir keys/_hand_over.sql

-- Schedules
\ir schedules/tables.sql
\ir schedules/schedule.sql
\ir schedules/unschedule.sql
\ir schedules/pause_schedule.sql
\ir schedules/run_schedule.sql
\ir schedules/next_run.sql
\ir schedules/_check_schedule.sql
\ir schedules/_schedule_owner.sql
\ir schedules/_load_schedule.sql
\ir schedules/_save_schedule.sql
\ir schedules/_first_run.sql
\ir schedules/_fire_schedules.sql
\ir schedules/_fire_schedule.sql
\ir schedules/_owe.sql
\ir schedules/_blocks_since.sql
\ir schedules/_run_spec.sql
\ir schedules/_read_cron.sql
\ir schedules/_cron_field.sql
\ir schedules/_zone.sql
\ir schedules/_nearest_run.sql
\ir schedules/_run_on.sql

-- What the clock starts and cancels
\ir timeouts/tick.sql
\ir timeouts/_tick.sql
\ir timeouts/_tick_at.sql
\ir timeouts/_arm_timeout.sql
\ir timeouts/_time_out.sql

-- Throttles
\ir throttles/tables.sql
\ir throttles/throttle.sql
\ir throttles/pause_throttle.sql
\ir throttles/_reserve_turn.sql
\ir throttles/_lock_throttle.sql
\ir throttles/_drop_old_turns.sql

-- Going back: retry, fork and rewind
\ir back/retry.sql
\ir back/retry_many.sql
\ir back/fork.sql
\ir back/fork_many.sql
\ir back/rewind.sql
\ir back/_retry.sql
\ir back/_fault.sql
\ir back/_find_step.sql
\ir back/_needed_children.sql
\ir back/_await_cleanup.sql
\ir back/_standing.sql
\ir back/_taken_before.sql
\ir back/_copy_past.sql
\ir back/_check_past.sql
\ir back/_reopen.sql
\ir back/_ordered_by.sql
\ir back/_retry_turn.sql
\ir back/_branch.sql
\ir back/_forget.sql
\ir back/_log_rewind.sql
\ir back/_rewind_timers.sql
\ir back/_timers_before.sql
\ir back/_recall.sql
\ir back/_take_all.sql
\ir back/_has_steps.sql
\ir back/_has_messages.sql

-- Deploys: getting a task to a worker whose code fits its log
\ir deploys/_pass_on.sql
\ir deploys/_untried.sql
\ir deploys/_register.sql
\ir deploys/_adopt.sql
\ir deploys/_adopt_at.sql
\ir deploys/leave.sql
\ir deploys/_has_old_agent.sql
\ir deploys/_needs_protocol_2.sql

-- Conversations: an agent's log as people read it, and text that is still streaming
\ir conversations/transcript.sql
\ir conversations/usage.sql
\ir conversations/stream.sql
\ir conversations/stop_turn.sql
\ir conversations/_entries_for.sql
\ir conversations/_is_live.sql
\ir conversations/_drop_dead_text.sql
\ir conversations/_page_options.sql
\ir conversations/_remembered.sql
\ir conversations/_without_traceback.sql
\ir conversations/_if_any.sql
\ir conversations/_is_message.sql
\ir conversations/_joined_seq.sql
\ir conversations/_message.sql
\ir conversations/_queued.sql
\ir conversations/_open_turn.sql
\ir conversations/_turn_status.sql
\ir conversations/_streaming.sql
\ir conversations/_pending.sql
\ir conversations/_read_entry.sql
\ir conversations/_import.sql
\ir conversations/_read_history.sql

-- Files, which are stored beside the log
\ir files/tables.sql
\ir files/attach.sql
\ir files/attachment.sql
\ir files/_check_references.sql
\ir files/_check_reference.sql
\ir files/_accept_files.sql
\ir files/_share_files.sql
\ir files/_free_files.sql

-- Money: what model calls have used
\ir money/tables.sql
\ir money/spent.sql
\ir money/_is_model_call.sql
\ir money/_amount.sql
\ir money/_add_spent.sql

-- Tenants. _scope is with the storage, which it filters
\ir tenants/current_tenant.sql
\ir tenants/bind_tenant.sql
\ir tenants/_bound_tenant.sql
\ir tenants/_require_no_scope.sql
\ir tenants/_tenant_of.sql
\ir tenants/_raise_barriers.sql
\ir tenants/on_binding.sql

-- Feeds
\ir feeds/_channel.sql
\ir feeds/_secret_channel.sql
\ir feeds/queue_channel.sql
\ir feeds/worker_channel.sql
\ir feeds/request_channel.sql
\ir feeds/watch.sql
\ir feeds/_notify.sql
\ir feeds/_tell.sql
\ir feeds/_announce.sql

-- Finding tasks
\ir finding/tables.sql
\ir finding/find.sql
\ir finding/_conditions.sql
\ir finding/_tree.sql
\ir finding/_rarest_facet.sql
\ir finding/_listed_under.sql
\ir finding/_page.sql
\ir finding/_facets.sql
\ir finding/_relabel.sql
\ir finding/_relist.sql
\ir finding/_touch.sql
\ir finding/_circumstances.sql

-- Who may do what
\ir access/grant_access.sql
\ir access/revoke_access.sql
\ir access/_grantee.sql
\ir access/_check_approver.sql
\ir access/_refuse_write.sql
\ir access/levels.sql
\ir access/eraser.sql
\ir access/_renew_access.sql
\ir access/after_migration.sql

-- The promises, checked from outside the code that keeps them
\ir invariants/check.sql
\ir invariants/_judged_from.sql
\ir invariants/_log_faults.sql
\ir invariants/_wake_faults.sql
\ir invariants/_sleep_faults.sql
\ir invariants/_tree_faults.sql
\ir invariants/_children_met_at.sql
\ir invariants/_surely_meets.sql

-- Retention
\ir retention/prune.sql
\ir retention/_ended_tree.sql
\ir retention/_idle_tree.sql
\ir retention/_trim_past.sql
\ir retention/purge.sql
\ir retention/purge_many.sql
\ir retention/_check_purge.sql
\ir retention/_purge.sql
\ir retention/_is_purging.sql
\ir retention/_halt_trees.sql
\ir retention/_halt.sql
\ir retention/_drain.sql
\ir retention/_delete.sql
\ir retention/autovacuum.sql

-- Views, and the settings that the functions run under
\ir views.sql
\ir schedules/schedules.sql
\ir money/model_calls.sql
\ir settings.sql
