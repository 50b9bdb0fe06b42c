"""The viewer's readers of serialised transforms, point clouds and images, and its meshes."""

import mujoco
import numpy as np
import pytest
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image, PointCloud2, PointField
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from sonic_ros.errors import InputError
from sonic_ros.nodes.viewer.sensor_view import read_pixels, read_points
from sonic_ros.nodes.viewer.transforms import TransformReader
from sonic_ros.viewer.browser.meshes import build_body_meshes

GEOMS_XML = """<mujoco>
  <asset><hfield name="slope" nrow="2" ncol="3" size="1 2 0.5 0.1" elevation="0 1 2 1 2 3"/></asset>
  <worldbody>
    <body name="pelvis"/>
    <geom type="{}" {} pos="1 2 0.3" euler="10 20 30"/>
  </worldbody>
</mujoco>"""


def serialize_transforms(*frames_and_x):
    transforms = [
        TransformStamped(
            header=Header(frame_id=parent),
            child_frame_id=child,
            transform=Transform(translation=Vector3(x=x, z=3.0), rotation=Quaternion(z=0.6, w=0.8)),
        )
        for parent, child, x in frames_and_x
    ]
    return serialize_message(TFMessage(transforms=transforms))


@pytest.mark.parametrize("prefix", ["", *("g" * length + "/" for length in range(1, 9))])
def test_transform_reader_finds_newest_valid_transform_at_every_alignment(prefix):
    parent = f"{prefix}odom"
    child = f"{prefix}base_link"
    reader = TransformReader(parent, child)
    reader.read_messages(
        [
            serialize_transforms((parent, child, 1.0)),
            serialize_transforms((child, "pelvis", 7.0), (parent, child, 2.0)),
            serialize_transforms((f"other/{parent}", child, 8.0), (parent, f"{child}2", 9.0)),
            serialize_transforms((parent, child, float("nan"))),
        ]
    )
    assert reader.transform.position.tolist() == [2.0, 0.0, 3.0]
    assert reader.transform.quat == (0.8, 0.0, 0.0, 0.6)
    points = reader.transform.invert().compose(reader.transform).transform_points(np.eye(3))
    np.testing.assert_allclose(points, np.eye(3), atol=1e-12)


def test_cloud_with_livox_layout_is_read_without_invalid_points():
    records = np.zeros(3, [("xyz", "<f4", 3), ("other_fields", "V14")])
    records["xyz"] = [(1, 2, 3), (0, 0, 0), (np.nan, 1, 1)]
    fields = [
        PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32)
        for index, name in enumerate("xyz")
    ]
    cloud = PointCloud2(fields=fields, point_step=26, data=records.tobytes())
    assert read_points(cloud).tolist() == [[1, 2, 3]]
    assert read_points(PointCloud2(fields=fields, point_step=26)).shape == (0, 3)
    with pytest.raises(InputError, match="x, y and z"):
        read_points(PointCloud2(fields=fields[:2], point_step=26, data=records.tobytes()))


def test_padded_bgr_image_becomes_rgb():
    image = Image(height=2, width=1, step=4, encoding="bgr8", data=bytes([1, 2, 3, 0, 4, 5, 6, 0]))
    assert read_pixels(image).tolist() == [[[3, 2, 1]], [[6, 5, 4]]]
    image.height = 3
    with pytest.raises(InputError, match="does not match its size"):
        read_pixels(image)


@pytest.mark.parametrize(
    ("geom_type", "attributes"),
    [
        ("box", 'size="0.1 0.2 0.3"'),
        ("sphere", 'size="0.2"'),
        ("ellipsoid", 'size="0.1 0.2 0.3"'),
        ("cylinder", 'size="0.1 0.3"'),
        ("capsule", 'size="0.1 0.3"'),
        ("plane", 'size="1 2 1"'),
        ("hfield", 'hfield="slope"'),
    ],
)
def test_mesh_faces_lie_on_mujoco_surface_and_face_outwards(geom_type, attributes):
    model = mujoco.MjModel.from_xml_string(GEOMS_XML.format(geom_type, attributes))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    (mesh,) = build_body_meshes(model, model.body("pelvis").id)
    for corners in mesh.vertices[mesh.faces]:
        normal = np.cross(corners[1] - corners[0], corners[2] - corners[0])
        normal /= np.linalg.norm(normal)
        distance = mujoco.mj_ray(
            model, data, corners.mean(axis=0) + 0.05 * normal, -normal, None, 1, -1, None
        )
        assert distance == pytest.approx(0.05, abs=0.01)
