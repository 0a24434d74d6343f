"""Adapter for RTAB-Map's `MapGraph`. Links have the weights that its GTSAM optimiser gives them."""

from typing import override

import numpy as np

from cbsp_ros.adapters.base import SlamAdapter, Topic
from cbsp_ros.adapters.cdr import POSE_FIELDS, CdrReader
from cbsp_ros.adapters.graph import LinkKind, Links, SlamGraph, build_pose_axis_masks, build_symbol_keys
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.geometry import invert_poses
from cbsp_ros.linalg.arrays import FloatArray

POSE_PRIOR_TYPE = 7
GRAVITY_TYPE = 9
UNMEASURED_INFORMATION = 1 / 9998.999
"""A variance of 9999 or more marks an axis that was not measured."""

_LINK_FIELDS = [("i4", 3), POSE_FIELDS, ("f8", 36)]  # from_id, to_id and type; transform; information
_GRAVITY_AXIS_MASK = [False, False, False, True, True, False]


class RtabMapAdapter(SlamAdapter):
    """Each message is a complete graph. Node N has the key N, and landmark -N the key lN."""

    title = "RTAB-Map"
    topics = (Topic("rtabmap_msgs/msg/MapGraph", "mapGraph", latched=True),)
    namespaces = ("", "rtabmap/")
    install_hint = "sudo apt install ros-$ROS_DISTRO-rtabmap-msgs"

    @override
    def build_graph(self) -> SlamGraph:
        reader = CdrReader(self._last_message, self.topics[0].type_name)
        frame_id = reader.read_header()
        reader.read_record([POSE_FIELDS])  # map_to_odom; the poses are already in the map frame
        ids = reader.read_sequence([("i4", 1)])[0][:, 0]
        [poses] = reader.read_sequence([POSE_FIELDS])
        link_tags, measured_poses, information = reader.read_sequence(_LINK_FIELDS)
        reader.check_end()
        if len(ids) != len(poses):
            raise InvalidInput(f"RTAB-Map's graph has {len(ids):,} ids for {len(poses):,} poses")
        is_node = ids > 0
        if not is_node.any():
            raise InvalidInput("RTAB-Map's graph has no poses yet")
        is_planar = self.is_planar(poses[is_node])
        links = self._build_links(link_tags, measured_poses, information.reshape(-1, 6, 6), is_planar)

        keys = _convert_ids_to_keys(ids)
        is_binary = links.sources != links.targets
        is_linked = np.isin(keys, links.sources[is_binary]) | np.isin(keys, links.targets[is_binary])
        is_kept = is_linked | is_node
        current_index = int(ids.argmax())
        linked_nodes = np.flatnonzero(is_linked & is_node)[::-1]
        if not is_linked[current_index] and linked_nodes.size:
            # The robot is stationary or only localising: use the nearest linked node as its pose.
            is_kept[current_index] = False
            distances = np.linalg.norm(poses[linked_nodes, :3] - poses[current_index, :3], axis=1)
            current_index = linked_nodes[np.nan_to_num(distances, nan=np.inf).argmin()]
        is_point = np.isin(keys, links.targets[links.kinds == LinkKind.BEARING_RANGE])
        return SlamGraph(
            keys[is_kept],
            poses[is_kept],
            is_point=is_point[is_kept],
            links=links,
            noise_is_information=True,
            is_planar=is_planar,
            current_key=int(keys[current_index]),
            frame_id=frame_id,
        )

    def _build_links(
        self, link_tags: np.ndarray, measured_poses: FloatArray, information: FloatArray, is_planar: bool
    ) -> Links:
        from_ids, to_ids, link_types = link_tags.T
        # RTAB-Map inverts a link from a landmark to a node, and leaves its information unchanged.
        is_reversed = (from_ids < 0) & (to_ids > 0)
        measured_poses[is_reversed] = invert_poses(measured_poses[is_reversed])
        sources = np.where(is_reversed, to_ids, from_ids)
        targets = np.where(is_reversed, from_ids, to_ids)

        is_unary = sources == targets
        kinds = np.where(is_unary, LinkKind.POSE_PRIOR, LinkKind.RELATIVE_POSE)
        axis_masks = build_pose_axis_masks(len(link_types), is_planar)
        is_unmeasured = axis_masks & (np.einsum("mii->mi", information) <= UNMEASURED_INFORMATION)
        lacks_rotation = is_unmeasured[:, 3:].any(axis=1)

        targets_point = np.isin(targets, targets[(targets < 0) & ~is_unary & lacks_rotation])
        is_bearing_range = targets_point & ~is_unary
        range_axis = 1 if is_planar else 2
        kinds[is_bearing_range] = LinkKind.BEARING_RANGE
        axis_masks[is_bearing_range] = np.arange(6) <= range_axis
        axis_masks[is_bearing_range, range_axis] = ~is_unmeasured[is_bearing_range, range_axis]

        is_position_prior = is_unary & (targets_point | lacks_rotation)
        kinds[is_position_prior] = LinkKind.MAP_FRAME_PRIOR
        axis_masks[is_position_prior, 3:] = False
        information[is_position_prior] *= np.eye(6)

        is_gravity = is_unary & (link_types == GRAVITY_TYPE) & (not is_planar and self.settings.gravity_sigma > 0)
        if is_gravity.any():
            kinds[is_gravity] = LinkKind.MAP_FRAME_PRIOR
            axis_masks[is_gravity] = _GRAVITY_AXIS_MASK
            information[is_gravity] = np.eye(6) / self.settings.gravity_sigma**2

        is_used = ~is_unary | is_gravity | ((link_types == POSE_PRIOR_TYPE) & self.settings.use_priors)
        source_keys = _convert_ids_to_keys(sources)
        target_keys = _convert_ids_to_keys(targets)
        return Links(kinds, source_keys, target_keys, measured_poses, information, axis_masks).take_rows(is_used)


def _convert_ids_to_keys(ids: np.ndarray) -> np.ndarray:
    return build_symbol_keys(np.where(ids < 0, ord("l"), 0), np.abs(ids.astype(np.int64)))
