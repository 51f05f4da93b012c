"""One random history: edits, events in the live world, and runs of the CLI, each of which the oracle judges."""

import copy
from collections import Counter
from dataclasses import replace

from sandbox.processes import wait_until
from tests.loss import runs
from tests.loss.adoption import disown
from tests.loss.kinds.buckets import Buckets
from tests.loss.kinds.claims import Claims
from tests.loss.kinds.consumers import Consumers
from tests.loss.kinds.keys import Keys
from tests.loss.kinds.kind import actions_of, event
from tests.loss.kinds.owners import Owners
from tests.loss.kinds.streams import Streams
from tests.loss.manifests import failing_module
from tests.loss.oracle import Consent, silent_losses, wrong_refusals
from tests.loss.renames import Renames
from tests.loss.world import Config
from tests.support.runs import TIMEOUT

KINDS = (Streams, Consumers, Buckets, Claims, Keys)
RUNS = 8
EPISODES = ("adoption", "rename of a stack", "rename of the environment")
"""Each history has one of these, with a kill inside it. Renames are among its edits too."""


class History:
    def __init__(self, world, episode):
        self._world, self._rng, self._project = world, world.rng, world.project
        self._contents = [kind(world) for kind in KINDS]
        self._owners = Owners(world, self._contents)
        self._kinds = [*self._contents, self._owners]
        self._renames, self._episode, self._adopting = Renames(world), episode, None
        actions = [action for source in (*self._kinds, self._renames, self) for action in actions_of(source)]
        # Each history dwells on a few actions, because many faults take the same one twice, or two in a row.
        self._weights = {action: action.weight * world.pick([0.2, 0.2, 1, 5]) for action in actions}
        self._last_given = frozenset()
        self._no_state = self._project.state_text()
        self._backups = []
        self._last_good = None
        self._ephemeral = set()
        """The stacks and brokers whose live things may have been left by an ephemeral one."""
        self.lines, self.violations, self.counts = [], [], Counter()

    def play(self, *, starts_well=False):
        """Goes on after a violation: each run is judged by the world as it finds it.

        The episode waits for a run that succeeds. With `starts_well` that is the first, so it is sure to come.
        """
        self._log("edit", self._owners.add_stack("a"))
        self._log("edit", self._owners.add_broker("m"))
        if self._chance(0.3):
            self._log("edit", self._owners.add_stack("b"))
        self._last_good = self._world.config.copy()
        outcome = self._run("up", fault="" if starts_well else None)
        for remaining in reversed(range(RUNS - 1)):
            if self._adopting:
                outcome = self._run("up", fault="")
                self._adopting = None
                continue
            if self._episode and remaining and outcome == "succeeded" and self._can_begin():
                outcome = self._begin_episode()
                continue
            self._let_time_pass()
            if self._world.things and self._chance(0.8 if not remaining else 0.3 if outcome == "failed" else 0.05):
                outcome = self._run("destroy")
            else:
                self._edit(outcome)
                outcome = self._run("up")

    def _can_begin(self):
        """The rules of adoption have tests of their own, so here nothing is in its way."""
        stacks = self._world.deployed[0].stacks
        return stacks and not stacks[min(stacks)].get("ephemeral") and self._world.state_is_current

    def _begin_episode(self):
        """The run after an adoption finishes it. A half-done rename meets whatever comes next."""
        self._use()
        episode, self._episode = self._episode, None
        if episode == "adoption":
            self._adopting = min(self._world.config.stacks)
            disown(self._world, self._adopting)
            self._log("event", f"{self._adopting} has no marks, and {self.the_state_is_lost()}")
            self._look()
        elif episode == "rename of a stack":
            self._log("edit", self._renames.rename_a_stack_with_its_modules())
        else:
            self._log("edit", self._renames.rename_the_environment())
        outcome = self._run("up", fault="kill")
        self.counts[f"killed in the {episode}"] += outcome == "killed"
        return outcome

    def _use(self):
        for kind in self._kinds:
            if self._chance(0.8) and (text := kind.use()):
                self._log("event", text)
                self._look()

    def _let_time_pass(self):
        self._use()
        for _ in range(self._world.pick([0, 0, 1, 1, 2])):
            self._act("event")
            self._look()

    def _chance(self, probability):
        return self._rng.random() < probability

    def _log(self, sort, text):
        self.counts[sort] += 1
        self.lines.append(f"{self.counts['edit'] + self.counts['event'] + self.counts['run']:3} {sort:5} {text}")

    def _look(self):
        self._world.look(self._kinds)

    def _act(self, sort):
        actions = {action: weight for action, weight in self._weights.items() if action.sort == sort}
        while actions:
            [action] = self._rng.choices([*actions], [*actions.values()])
            if text := action():
                return self._log(sort, text)
            del actions[action]
        return None

    def _edit(self, last_outcome):
        if last_outcome != "succeeded":
            if self._chance(0.6):
                self._world.config = self._last_good.copy()
                self._log("edit", "revert the config to the last that was deployed")
            if self._chance(0.4):
                return
        # Most edits are harmless, and a run is dear, so most runs carry edits until one is not.
        is_aimed = self._chance(0.75)
        for count in range(1, 9):
            self._act("edit")
            if count >= 2 and (not is_aimed or any(thing.holds for thing in self._endangered(self._world.config))):
                return

    def _endangered(self, config):
        return [thing for kind in self._kinds for thing in kind.endangered(config)]

    @event(1)
    def something_is_deleted_by_hand(self):
        thing = self._world.pick(each for each in self._world.things if each.is_ours and each.place != "the state")
        return thing and self._remove(thing)

    @event(1)
    def the_state_is_lost(self):
        if self._world.recorded == [Config()]:
            return None
        self._project.state_file.write_text(self._no_state)
        self._world.recorded = [Config()]
        return "the state is lost"

    @event(3)
    def an_old_state_is_restored(self):
        if not (backup := self._world.pick(self._backups[:-1])):
            return None
        step, text, self._world.recorded = backup
        self._project.state_file.write_text(text)
        if self._chance(0.5):
            self._world.config = self._world.recorded[0].copy()
            return f"the state and the config of step {step} are restored"
        return f"the state of step {step} is restored"

    def _remove(self, thing):
        kind = next(kind for kind in self._contents if thing.name.noun == kind.noun)
        kind.remove(thing)
        return f"someone deletes the {thing.name.noun} {thing.name.short} in {thing.place}"

    def _run(self, command, fault=None):
        """Gives its outcome. A run whose `fault` is not left to chance gets all the consent that it needs."""
        world, is_up = self._world, command == "up"
        config = world.config.copy() if is_up else Config()
        endangered = self._endangered(config)
        obstacles = [thing for kind in self._kinds for thing in kind.obstacles(config)]
        stranded = [thing for kind in self._kinds for thing in kind.stranded(config)]
        consent = self._give(self._consent(config, endangered), endangered, is_whole=fault is not None)
        fails_in = self._world.pick(name for name, stack in config.stacks.items() if not stack.get("disabled"))
        adds_something = self._declared(config) - {thing.name for thing in world.things}
        job_weight = 0 if not fails_in else 4 if adds_something else 1
        if fault is None:
            [fault] = self._rng.choices(["", "failing Job", "kill"], [8, job_weight, 1])
        env = self._configure(consent, fails_in if fault == "failing Job" else None, is_up)
        kill_point, wants_preview = self._rng.randint(1, 6), self._chance(0.3)

        before, preview = world.things, None
        if is_up and wants_preview and not all(map(consent.surely_covers, endangered)):
            preview = self._project.preview(check=False, env=env)
            self.counts["pulumi"] += 1
        run = self._project.start(command, "--yes", "--skip-preview", env=env)
        was_killed = fault == "kill" and self._kill(run, kill_point)
        result = run.wait(check=False)
        self.counts["pulumi"] += 1 + (was_killed and runs.recover(self._project))

        succeeded, printed = result.code == 0, self._renames.by_first_names(runs.refused(result))
        outcome = "succeeded" if succeeded else "killed" if was_killed else "refused" if printed else "failed"
        self.counts[outcome] += 1
        way = f"{' by variable' if runs.VARIABLE in env else ''}{' and a ' + fault if fault else ''}"
        self._log("run", f"{command} with consent {sorted(consent.given)}{way}: {outcome} {' '.join(printed)}")
        if succeeded or was_killed or runs.changes(result):
            self._note(config, succeeded)
        self._look()

        after = [thing for thing in world.things if not (succeeded and thing in stranded)]
        found = [*silent_losses(before, after, consent), *wrong_refusals(printed, endangered + obstacles, consent)]
        is_expected = obstacles or (fault == "failing Job" and "simulated failure" in result.text)
        if outcome == "failed" and not is_expected:
            found.append(f"needless failure, with no loss named:\n{_errors(result)}")
        if preview and (preview.code == 0) == bool(printed) and not (was_killed or obstacles or fault):
            found.append(f"untrue preview: it exited with {preview.code}, and refused {runs.refused(preview)}")
        if "Traceback (most recent call last)" in result.text and not was_killed:
            found.append("traceback:" + result.text.partition("Traceback (most recent call last):")[2][:4000])
        self.violations += found
        self.lines += [f"    VIOLATION {violation}" for violation in found]
        self._tidy(config, succeeded, obstacles)
        return outcome

    def _consent(self, config, endangered):
        """What names mean in this run, and who consents in advance."""
        world = self._world
        names = {name for each in (config, *world.recorded, *world.deployed) for name in self._declared(each)}
        known = set.intersection(*map(self._declared, world.recorded)) | self._declared(config)
        flags = {
            owner: [each.owners.get(owner, {}).get("ephemeral") for each in (*world.recorded, *world.deployed)]
            for owner in {thing.name.owner for thing in (*endangered, *world.things)}
        }
        now = {owner for owner, settings in config.owners.items() if settings.get("ephemeral")}
        formerly = {owner for owner in flags if any(flags[owner])} | self._ephemeral
        possible = now | (formerly - config.owners.keys())
        return Consent(
            given=frozenset(),
            sure_names=frozenset(thing.name for thing in world.things if thing.is_ours and thing.holds) & known,
            possible_names=frozenset(names | {thing.name for thing in (*world.things, *endangered)}),
            sure_ephemeral=frozenset(owner for owner in possible if all(flags.get(owner, ()))),
            possible_ephemeral=frozenset(possible),
        )

    def _give(self, consent, endangered, is_whole):
        """Often just one name is missing: a run that is refused for another would hide that this one is unguarded."""
        world = self._world
        needed = [thing for thing in endangered if not consent.surely_covers(thing)]
        allowed_before = [thing for thing in needed if self._last_given.intersection(thing.name.forms)]
        withheld = world.pick(allowed_before or needed) if self._chance(0.6) and not is_whole else None
        given, is_terse = set(), self._chance(0.7)
        for thing in needed:
            name = world.pick(thing.names)
            if not withheld or name not in withheld.names:
                given.add(world.pick(consent.sure_forms(name)[: 1 if is_terse else None]))
        if withheld and self._chance(0.7):
            given.update(set(withheld.name.forms) - set(consent.possible_forms(withheld.name)))
        # A name that this run has no use for must not serve a later one.
        if self._chance(0.4) and (spare := world.pick(each for each in world.things if each.is_ours)):
            given.add(consent.sure_forms(spare.name)[0])
        self._last_given = frozenset(given)
        return replace(consent, given=self._last_given)

    def _declared(self, config):
        return {name for kind in self._kinds for name in kind.declared(config)}

    def _configure(self, consent, fails_in, is_up):
        """Gives the variables for the run."""
        config, names = self._world.config, self._renames.as_given(consent.given)
        self._project.config = copy.deepcopy({"stacks": config.stacks, "brokers": config.brokers})
        self._project.env |= config.env
        if fails_in:
            self._project.config["stacks"][fails_in]["modules"]["gate"] = failing_module()
        if self._adopting:
            self._project.config["stacks"][self._adopting]["adopt"] = True
        self._renames.apply(self._project)
        if is_up and self._chance(0.7):
            self._project.config["allowLoss"] = names
            return {}
        return {runs.VARIABLE: ",".join(names)}

    def _kill(self, run, point):
        """False if the run ended before it began that many changes."""
        wait_until(lambda: not run.running or len(runs.changes(run.so_far())) >= point, "the kill", TIMEOUT)
        return run.running and run.kill().code < 0

    def _note(self, config, succeeded):
        world = self._world
        self._ephemeral |= {owner for owner, settings in config.owners.items() if settings.get("ephemeral")}
        world.deployed = [config] if succeeded else [*world.deployed, config]
        world.recorded = [config] if succeeded else [*world.recorded, config]
        for kind in self._kinds:
            kind.note_run(config, succeeded)
        if succeeded and config.owners:
            self._last_good = config
            self._backups.append((self.lines[-1].split()[0], self._project.state_text(), world.recorded))

    def _tidy(self, config, succeeded, obstacles):
        """Otherwise the same things would be in the way, or be asked about, for the rest of the history."""
        is_thorough = succeeded and self._chance(0.7)
        leftovers = [thing for kind in self._kinds for thing in kind.leftovers(config)] if is_thorough else []
        live = {(each.name, each.place, each.holds) for each in self._world.things if not each.is_ours}
        in_the_way = [each for each in obstacles if (each.name, each.place, each.holds) in live]
        for thing in (things := [*in_the_way, *leftovers]):
            self._log("event", self._remove(thing))
        if things:
            self._look()


def _errors(result):
    lines = (runs.errors(result) or result.text).strip().splitlines()
    return "\n".join(f"        {line}" for line in lines[-12:] if line)
