"""Knows the files that tell a CI service what to run."""

import re
from collections.abc import Iterable

# A folder's own name counts too, since a link in its place would swap all that is in it.
_DEFINITION = re.compile(
    r"\.(github|gitea|forgejo)(/(workflows|actions)(/.*)?)?"
    r"|\.(ci|circleci|buildkite|woodpecker|gitlab|semaphore|tekton|teamcity|azure-pipelines)(/.*)?"
    r"|\.?(gitlab-ci|travis|drone|woodpecker|cirrus|appveyor|(azure|bitbucket)-pipelines|cloudbuild|buildspec)"
    r"\.(ya?ml|star|jsonnet)"
    r"|(.*/)?(action\.ya?ml|Jenkinsfile[^/]*)",
    re.IGNORECASE | re.DOTALL,
)


def select_ci_definitions(paths: Iterable[str]) -> list[str]:
    return sorted(filter(_DEFINITION.fullmatch, paths))
