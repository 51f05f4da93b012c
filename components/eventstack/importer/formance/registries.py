"""The `registries` Settings, as mirrors and pull secrets."""

from collections.abc import Mapping

from eventstack.importer.formance.source import Config, Source, pruned
from eventstack.stack.definition import Module
from eventstack.stack.modules.images import Image, full_repository, mirrored, split_image

_DOCKER_HUB = "docker.io"


def images(source: Source, modules: Mapping[str, Module]) -> Config:
    named = {service.spec.image or module.spec.image for module in modules.values() for service in module.services}
    repositories = sorted({split_image(image).repository for image in named if image})
    paths = {each: tuple(each.split("/", 1)) if "/" in each else (_DOCKER_HUB, each) for each in repositories}
    creates_databases = any(module.spec.database for module in modules.values())
    registries = {registry for registry, _ in paths.values()} | ({_DOCKER_HUB} if creates_databases else set())
    endpoints, pull_secrets = {}, []
    for registry in sorted(registries):
        if setting := source.settings.find(f'registries."{registry}".endpoint'):
            endpoints[registry], _, query = setting.value.partition("?")
            for name, _, value in (pair.partition("=") for pair in filter(None, query.split(","))):
                if name == "pullSecret":
                    pull_secrets.append(value)
                else:
                    source.settings.refuse(setting, "it has a parameter other than `pullSecret`")
    mirrors = dict(endpoints)
    for repository, (registry, path) in paths.items():
        rewritten = source.settings.text(f'registries."{registry}".images."{path}".rewrite')
        wanted = f"{endpoints.get(registry, registry)}/{rewritten or path}"
        if (rewritten or registry in endpoints) and mirrored(Image(repository, "", ""), mirrors).repository != wanted:
            mirrors[full_repository(repository)] = wanted
    if endpoints and creates_databases and _DOCKER_HUB not in endpoints:
        source.report.note(
            source.stack.place,
            "databases are created by a Job with the image `postgres`, and docker.io has no mirror. "
            "If the cluster cannot pull it, set `postgres.image`, or `postgres.createDatabase: false`.",
        )
    return pruned(mirrors=mirrors, pullSecrets=list(dict.fromkeys(pull_secrets)))
