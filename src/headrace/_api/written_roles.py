"""The roles that go along with a dataset into `write_tfrecord`'s folder."""

from headrace._api.detection_steps import describes_upright_images
from headrace._api.function_checks import doubts_after_map
from headrace._ops.stored_roles import StoredRoles
from headrace._plan.nodes import Node
from headrace._plan.scenes import scenes_of
from headrace._plan.view_columns import stacks_of_views


def roles_to_write(chain: Node) -> StoredRoles | None:
    """None if no columns belong together."""
    stacks = stacks_of_views(chain)
    # Nothing would mark a stack of views as one when it is read, and its roles are those of single views.
    scenes = scenes_of(chain, doubts_after_map).renamed(lambda name: None if name in stacks else name)
    joint = tuple(scene for scene in scenes.each if len(scene) > 1)
    if not joint:
        return None
    return StoredRoles(joint, scenes.doubts, describes_upright_images(chain))
