"""Whole stacks and brokers: they hold no data of their own, but take that of the other kinds with them."""

from tests.loss.kinds.kind import Kind, edit, toggle
from tests.loss.manifests import module


class Owners(Kind):
    def __init__(self, world, contents):
        super().__init__(world)
        self._contents = contents

    def add_stack(self, letter):
        name, stack = self.world.prefix + letter, {"modules": {"orders": module()}}
        self.world.config.stacks[name] = stack
        for kind in self._contents:
            kind.furnish_stack(name, stack)
        return f"add the stack {name}: {stack}"

    def add_broker(self, letter):
        name, broker = self.world.prefix + letter, {}
        self.world.config.brokers[name] = broker
        for kind in self._contents:
            kind.furnish_broker(name, broker)
        return f"add the broker {name}: {broker}"

    @edit(2)
    def add_or_remove_a_stack(self):
        return self._add_or_remove(self.world.config.stacks, self.world.pick("abbbb"), self.add_stack)

    @edit(2)
    def add_or_remove_a_broker(self):
        return self._add_or_remove(self.world.config.brokers, self.world.pick("mmn"), self.add_broker)

    def _add_or_remove(self, owners, letter, add):
        name = self.world.prefix + letter
        return add(letter) if owners.pop(name, None) is None else f"remove {name}"

    @edit(1)
    def move_a_namespace(self):
        stacks = self.world.config.stacks
        name = self.world.pick(stacks)
        return name and f"{name}: {toggle(stacks[name], 'namespace', f'{name}-moved')}"

    @edit(1)
    def switch_ephemeral(self):
        owners = self.world.config.owners
        name = self.world.pick(owners)
        return name and f"{name}: {toggle(owners[name], 'ephemeral', True)}"

    @edit(1)
    def disable_or_enable_a_stack(self):
        stacks = self.world.config.stacks
        name = self.world.pick(stacks)
        return name and f"{name}: {toggle(stacks[name], 'disabled', True)}"

    @edit(5)
    def disable_or_enable_a_module(self):
        stacks = self.world.config.stacks
        if stack := self.world.pick(stacks):
            name = self.world.pick(stacks[stack]["modules"])
            return f"{stack}, module {name}: {toggle(stacks[stack]['modules'][name], 'disabled', True)}"
        return None
