"""Creates, updates and deletes a stream or a consumer. The subclasses have the rules in which the two differ.

Every step starts from a `Comparison` of the declared config with the live asset. `check` refuses one that touches
someone else's asset, that the server would not take, or that loses messages without consent. Each write compares and
checks again, because the server may have changed since.
"""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import ClassVar

from eventstack.broker.nats import missing
from eventstack.broker.nats.draining import DrainingHandler, abrupt_loss
from eventstack.broker.nats.fields import Config, Fields, config_key, merge_config, to_wire, unsupported_settings
from eventstack.broker.nats.kind import AssetProperties
from eventstack.broker.nats.subjects import uncovered
from eventstack.broker.nats.widening import PARKED, SEVERAL_FILTERS_SINCE, subjects_of
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import ALREADY_EXISTS, JetStream, RefusedError
from eventstack.clients.nats.live import AssetMark, LiveAsset
from eventstack.guard.checks import check_losses_if_guard_missing, is_cleared_for_deletion, require_consent
from eventstack.model.adoption import HOW_TO_END, UNKNOWN_OWNER, OwnerRecord, TakeoverReport
from eventstack.model.diagnostics import warn
from eventstack.model.differences import FieldChange, inline
from eventstack.model.handler import Diff, Props, Refreshed, has_unknowns
from eventstack.model.loss import Loss
from eventstack.model.problems import EventstackError


@dataclass(frozen=True)
class Comparison:
    jetstream: JetStream
    live: LiveAsset | None
    target: Config
    """The whole wire config to write."""
    changed: tuple[str, ...] = ()
    """The fields in which the target differs from the live config."""
    immutable: tuple[str, ...] = ()
    """The changed fields that the server cannot update. If there are any, the asset is replaced."""
    former: tuple[str, ...] = ()
    """The live subjects that are no longer declared. Unless `is_abrupt`, the target keeps them for the old pods."""
    is_abrupt: bool = False

    @property
    def creates(self) -> bool:
        return self.live is None or bool(self.immutable)


class AssetHandler(DrainingHandler):
    fields: ClassVar[Fields]

    # Streams and consumers differ in these.

    def immutable_fields(self, comparison: Comparison, live: LiveAsset) -> tuple[str, ...]:
        raise NotImplementedError

    def find_conflicts(self, props: AssetProperties, comparison: Comparison) -> Iterator[str]:
        """Says why the server, or another declaration of this run, rules the target out. It notes this one too."""
        raise NotImplementedError

    def update_losses(self, olds: AssetProperties, props: AssetProperties, comparison: Comparison) -> Iterator[Loss]:
        """Yields what an update or a replacement would lose."""
        raise NotImplementedError

    def replacement_advice(self, props: AssetProperties, comparison: Comparison) -> str:
        return f"NATS cannot change {_keys(comparison.immutable)} in place; undo that to keep the {self.kind.noun}."

    def delete_for_replacement(self, jetstream: JetStream, live: LiveAsset) -> None:
        jetstream.delete(live)

    # Pulumi calls these.

    def check(self, olds: AssetProperties, props: AssetProperties) -> Props:
        if former := props.pop("former", None):  # This input belongs to the run, and must not reach the state.
            self.memory.former_owners[props.component, props.key] = OwnerRecord.parse(former)
        if has_unknowns([props.server, props.config]):
            self.run.adopting_components.add(props.component)
            return props
        comparison = self.compare(olds, props)
        live = comparison.live
        self.memory.servers[props.component] = props.server
        self.memory.declare(props.component, comparison.jetstream, props.key, live)
        self._validate(olds, props, comparison)
        if live and _is_being_adopted(olds, props, live):
            self.run.adopting_components.add(props.component)
            self._report_takeover(props, comparison, live)
        elif live and live.adopted_from:
            warn(f"{props.component.partition('/')[2]}: the takeover on the broker is open. {HOW_TO_END}")
        return props

    def diff(self, olds: AssetProperties, news: AssetProperties) -> Diff:
        if has_unknowns(news):
            return Diff(changes=True)
        inputs_differ = olds.inputs_only() != news
        try:
            comparison = self.compare(olds, news)
        except EventstackError:
            return Diff(changes=inputs_differ)  # A refresh may have only old credentials, so `check` decides.
        if comparison.live and comparison.live.owner is None:
            self.refuse_foreign(comparison.jetstream, olds, news, comparison.live)  # Only here are the outputs at hand.
        # After a change of server, `delete` would act on the old one. There `update` does the replacing instead.
        if comparison.immutable and olds.server == news.server:
            return Diff(changes=True, replaces=["config"], delete_before_replace=True)
        live = comparison.live
        has_our_mark = live is not None and live.instance_id == olds.instance_id and not live.is_mark_outdated
        return Diff(changes=inputs_differ or bool(comparison.changed) or not has_our_mark)

    def create(self, props: AssetProperties) -> tuple[str, Props]:
        return props.key, self.reconcile(AssetProperties(), props, secrets.token_hex(6))

    def update(self, olds: AssetProperties, news: AssetProperties) -> Props:
        return self.reconcile(olds, news, olds.instance_id)

    def read(self, props: AssetProperties) -> Refreshed | None:
        try:
            jetstream = jetstream_for(props.server)
            live = _find_in_listing(jetstream, props) or jetstream.find(props.stream, props.consumer)
        except EventstackError as error:
            warn(f"{props.component} keeps its state unrefreshed, because with its last settings: {error}")
            self.note_in_state(props)
            return Refreshed(props)
        if live is None:
            return missing.refresh(self.run, jetstream, props)
        if not self.is_still_ours(jetstream, props, live):
            return None
        self.note_in_state(props)
        drift, found = self.fields.drift(props.config, live.config), subjects_of(live)
        if props.interim and not (uncovered(props.subjects, found) or uncovered(found, props.interim)):
            drift.pop(props.subject_field, None)  # This is our own wide form.
        refreshed = props.replace(config=props.config | drift)
        return Refreshed(refreshed, inputs=refreshed.inputs_only())

    def delete(self, props: AssetProperties) -> None:
        check_losses_if_guard_missing(self.run)
        if (props.component, props.key) in self.memory.left_behind:
            return
        try:
            jetstream = jetstream_for(self.memory.servers.get(props.component) or props.server)
            live = jetstream.find(props.stream, props.consumer)
        except EventstackError as error:
            if not props.keep_on_delete:
                raise EventstackError(f"{self._title(props)} was not deleted: {error}") from None
            warn(f"what {props.component} keeps stays marked as ours: {error}")
            return
        if live and self.is_still_ours(jetstream, props, live):
            self._delete_live(jetstream, props, live)

    # Comparing.

    def compare(self, olds: AssetProperties, props: AssetProperties) -> Comparison:
        jetstream = jetstream_for(props.server)
        # A listing may be stale, so it is believed only where it says that there is nothing to do.
        if olds and (listed := _find_in_listing(jetstream, props)):
            comparison = self._compare_with(jetstream, listed, olds, props)
            if not comparison.changed:
                return comparison
        return self._compare_with(jetstream, jetstream.find(props.stream, props.consumer), olds, props)

    def _compare_with(
        self, jetstream: JetStream, live: LiveAsset | None, olds: AssetProperties, props: AssetProperties
    ) -> Comparison:
        declared, declared_before = props.config, olds.config if olds else {}
        if live is None:
            return Comparison(jetstream, None, to_wire(declared), tuple(declared))
        former = tuple(uncovered(subjects_of(live), props.subjects))
        if wide := former and self.widened(jetstream, props, live):
            declared = declared | {props.subject_field: [] if live.consumer and wide == [">"] else wide}
        # An update keeps the live fields that we never declared, and resets those that we have stopped declaring.
        target = merge_config(live.config, declared, declared_before)
        reset = self.fields.differing(live.config, target, {"metadata", *(declared_before.keys() - declared.keys())})
        changed = tuple(sorted({*self.fields.drift(declared, live.config), *reset}))
        if wide and len(declared.get("filter_subjects", ())) == 1 and jetstream.version >= SEVERAL_FILTERS_SINCE:
            # A client may refuse a single filter that is not its own subject, but it does not look into a list.
            target["filter_subject"] = ""
            changed = (
                tuple(sorted({*changed, "filter_subjects"})) if "filter_subject" in live.info["config"] else changed
            )
        update = Comparison(jetstream, live, target, changed, former=former, is_abrupt=bool(former and not wide))
        if immutable := self.immutable_fields(update, live):
            return replace(update, target=to_wire(declared), immutable=immutable)
        return update

    # Writing.

    def reconcile(self, olds: AssetProperties, props: AssetProperties, instance_id: str) -> Props:
        """Brings the live asset to the declared config, whether or not it exists, and returns the outputs."""
        jetstream_for(props.server).listings.clear()
        mark = AssetMark(props.owner, instance_id)
        try:
            live = self._reconcile_once(olds, props, mark)
        except RefusedError as error:
            if error.code not in ALREADY_EXISTS:
                raise
            live = self._reconcile_once(olds, props, mark)  # Someone has just created it, so see whose it is.
        self.memory.declare(props.component, jetstream_for(props.server), props.key, live)
        if ignored := sorted(self.fields.drift(props.config, live.config).keys() - {props.subject_field}):
            warn(f"{self._title(props)}: the server did not keep {_keys(ignored)} as set. Remove that.")
        self.hand_over(props)
        outputs = props.replace(instance_id=instance_id, created=live.created)
        if uncovered(subjects_of(live), props.subjects):
            return outputs.replace(interim=list(dict.fromkeys([*props.subjects, *subjects_of(live)])))
        return outputs

    def _reconcile_once(self, olds: AssetProperties, props: AssetProperties, mark: AssetMark) -> LiveAsset:
        comparison = self.compare(olds, props)
        gains = props.subject_field in comparison.changed
        is_shared = comparison.former or (gains and (comparison.live or self._reads_queue(comparison, props)))
        with self.handovers(props).lock if is_shared else nullcontext():
            comparison = self.compare(olds, props) if is_shared else comparison
            self._validate(olds, props, comparison)
            return self._apply(props, self._with_room(props, comparison) if gains else comparison, mark)

    def _with_room(self, props: AssetProperties, comparison: Comparison) -> Comparison:
        """Sees to the subjects that another stream, or another consumer of a work queue, still has."""
        jetstream, live, handovers = comparison.jetstream, comparison.live, self.handovers(props)
        if self._reads_queue(comparison, props):
            handovers.make_room(jetstream, props)
            if live and handovers.has_skipped(jetstream, props, live):
                return replace(comparison, immutable=(*comparison.immutable, "filter_subjects"))
        elif not props.consumer and handovers.must_wait(props, live):
            subjects = live.subjects if live else [PARKED + props.stream]
            return replace(comparison, target=comparison.target | {"subjects": subjects})
        return comparison

    def _reads_queue(self, comparison: Comparison, props: AssetProperties) -> bool:
        if not props.consumer:
            return False
        config = self.memory.stream_configs.get((comparison.jetstream, props.stream))
        if config is None and (stream := comparison.jetstream.stream(props.stream)):
            config = stream.config
        return bool(config and config.get("retention") == "workqueue")

    def _apply(self, props: AssetProperties, comparison: Comparison, mark: AssetMark) -> LiveAsset:
        live = comparison.live
        if live and not comparison.changed and live.mark == mark and not live.is_mark_outdated:
            return live
        if live and comparison.immutable:
            self.delete_for_replacement(comparison.jetstream, live)
        elif live and props.adopt and live.owner is None:
            mark = mark._replace(adopted_from=self._former_owner(props).text)
        elif live:
            mark = mark._replace(adopted_from=live.adopted_from)
        return self.write(props, comparison, mark)

    def write(self, props: AssetProperties, comparison: Comparison, mark: AssetMark) -> LiveAsset:
        jetstream = comparison.jetstream
        return jetstream.write(props.stream, props.consumer, comparison.target, mark, is_new=comparison.creates)

    def _delete_live(self, jetstream: JetStream, props: AssetProperties, live: LiveAsset) -> None:
        """Pulumi deletes a resource when it is removed, when it is replaced, and when it moves between components."""
        is_cleared = is_cleared_for_deletion(self.run, props.component, f"{self.kind.name} {props.key}")
        if live.instance_id not in (None, props.instance_id) and not is_cleared:
            return  # Another resource has created or adopted it since.
        if self.delete_if_released(props):
            return
        declared_by = self.memory.declaring_component(live)
        if declared_by == props.component:
            self._require_consent(props, self.deletion_losses(jetstream, live, props.owner, "replaces"))
            self.delete_for_replacement(jetstream, live)
        elif declared_by is not None:
            return  # It has moved to that component.
        elif self.is_kept(jetstream, props, live):
            self._remove_mark(jetstream, props, live)
        else:
            # A consumer ends at the guard's last check. Pulumi gets here only after its readers' pods have gone.
            if not (is_cleared and live.consumer):
                self._require_consent(props, self.deletion_losses(jetstream, live, props.owner))
            jetstream.delete(live)

    def _remove_mark(self, jetstream: JetStream, props: AssetProperties, live: LiveAsset) -> None:
        if any(self.update_losses(AssetProperties(), props, Comparison(jetstream, live, live.config))):
            warn(f"{self._title(props)} stays marked as ours: any write to it would lose messages")
        else:
            jetstream.set_mark(live, None)

    # Refusing.

    def _validate(self, olds: AssetProperties, props: AssetProperties, comparison: Comparison) -> None:
        jetstream, live = comparison.jetstream, comparison.live
        if live:
            self.refuse_foreign(jetstream, olds, props, live)
            if comparison.immutable and props.adopt and _is_being_adopted(olds, props, live):
                self._refuse_replacing_adopted(props, comparison.immutable, live)
        problems = [
            *unsupported_settings(self.fields, props.config, jetstream.version, is_lone=jetstream.is_standalone),
            *self.find_conflicts(props, comparison),
        ]
        if problems:
            raise EventstackError("\n".join(f"{self._title(props)}: {problem}" for problem in problems))
        losses = list(self.update_losses(olds, props, self._counting_successors(props, comparison)))
        if live is None:
            losses += missing.check(self.run, jetstream, olds, props, self._title(props))
        if comparison.immutable:
            losses = [replace(loss, advice=self.replacement_advice(props, comparison)) for loss in losses]
        is_told = any(loss.effect.startswith("narrows") for loss in losses)
        if comparison.is_abrupt and not is_told and (props.consumer or self.is_named(props)):
            losses.append(abrupt_loss(props, comparison.former))
        self._require_consent(props, losses)
        if live and comparison.former and not comparison.is_abrupt:
            kept = comparison.target[props.subject_field] or [">"]
            self.narrow_later(props, [each for each in comparison.former if not uncovered([each], kept)])
        if not props.consumer and props.subject_field in comparison.changed:
            self.note_incoming(props, live)

    def _counting_successors(self, props: AssetProperties, comparison: Comparison) -> Comparison:
        """A work queue keeps what one consumer gives up for the other that takes it."""
        if not (
            comparison.former and comparison.target.get("filter_subjects") and self._reads_queue(comparison, props)
        ):
            return comparison
        filters = [*comparison.target["filter_subjects"], *self.handovers(props).read_by_others(props)]
        return replace(comparison, target=comparison.target | {"filter_subjects": filters})

    def _require_consent(self, props: AssetProperties, losses: Iterable[Loss]) -> None:
        require_consent(self.run, props.component, losses, is_ephemeral=props.expendable)

    def _refuse_replacing_adopted(self, props: AssetProperties, immutable: tuple[str, ...], live: LiveAsset) -> None:
        found = {key: live.config.get(key) for key in immutable} | self.fields.drift(props.config, live.config)
        settings = (
            f"set `{config_key(key)}: {inline(found[key])}`" if found[key] else f"remove `{config_key(key)}`"
            for key in immutable
        )
        raise EventstackError(
            f"{self._title(props)} cannot be taken over: NATS cannot change its {_keys(immutable)} in place. "
            f"To match it, {' and '.join(settings)}."
        )

    def _report_takeover(self, props: AssetProperties, comparison: Comparison, live: LiveAsset) -> None:
        drift = self.fields.drift(props.config, live.config)
        fields = [FieldChange((config_key(key),), value, props.config[key]) for key, value in drift.items()]
        contents = "" if comparison.immutable else self.describe_contents(comparison.jetstream, live)
        former = f"the Pulumi stack {live.owner}" if live.owner else str(self._former_owner(props))
        title = f"{self.kind.noun} {self.display_name(props.key)}"
        report = TakeoverReport(title, former, [(f"{title} has {contents}", False)] if contents else [], fields)
        warn(report.as_message())

    def _former_owner(self, props: AssetProperties) -> OwnerRecord:
        return self.memory.former_owners.get((props.component, props.key), UNKNOWN_OWNER)

    def _title(self, props: AssetProperties) -> str:
        return f"the {self.kind.noun} {self.display_name(props.key)}"


def _is_being_adopted(olds: AssetProperties, props: AssetProperties, live: LiveAsset) -> bool:
    return not olds and not live.is_ours(props.owner)


def _find_in_listing(jetstream: JetStream, props: AssetProperties) -> LiveAsset | None:
    live = jetstream.listings.find(props.stream, props.consumer)
    return live if live and live.is_ours(props.owner) else None


def _keys(fields: Iterable[str]) -> str:
    return " and ".join(f"`{config_key(field)}`" for field in fields)
