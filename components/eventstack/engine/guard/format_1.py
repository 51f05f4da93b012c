"""Reads the guard's list from state format 1. It had a group for a component's streams, and one for keys and claims."""

from eventstack.engine.provider import Props


def components_of(groups: Props) -> Props:
    components: Props = {}
    for key, group in groups.items():
        title = key.rpartition(" ")[0].split("/", 2)[2]
        context, items = components.setdefault(title, {"context": {}, "items": {}}).values()
        context |= group.get("context", {})
        for name, item in group["items"].items():
            if group["inspector"] == "broker":
                stream, _, consumer = name[1:].partition("/")
                held = {"stream": stream, "keepOnDelete": "keepOnDelete" in item}
                items[f"{'Consumer' if consumer else 'Stream'} {name[1:]}"] = held | (
                    {"consumer": consumer} if consumer else {}
                )
            elif "PersistentVolumeClaim" in item["effect"]:
                items[f"PersistentVolumeClaim {name}"] = {"fixed": {}}
            else:
                items.setdefault("Generated generated", {"keys": {}})["keys"][name] = {"encrypts": True}
            context["expendable"] = item["expendable"] if isinstance(item, dict) else "expendable" in item
    return components
