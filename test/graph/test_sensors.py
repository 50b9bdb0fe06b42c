"""The published lidar and cameras of a lockstep simulation, against independent computations."""

import io
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import msgpack
import mujoco
import numpy as np
import pytest
import small_gicp
import yaml
import zmq
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Twist, Vector3
from PIL import Image as PillowImage
from rclpy.qos import QoSProfile
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo, Image, Imu, JointState, LaserScan, PointCloud2, PointField
from tf2_msgs.msg import TFMessage

from sonic_ros.msg import ClockLimit, WorldState
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.sim.world import WorldConfig, build_world_spec
from support.paths import ROOT
from support.stepping import find_free_port

MILLISECOND = 10**6  # ns
HEAD = "camera/camera"
FIELD_FORMATS = {PointField.UINT8: "u1", PointField.FLOAT32: "<f4", PointField.FLOAT64: "<f8"}


def to_nanoseconds(stamp):
    return stamp.sec * 10**9 + stamp.nanosec


def get_stamps(messages):
    return np.array([to_nanoseconds(message.header.stamp) for message in messages])


def read_points(cloud):
    layout = {
        "names": [field.name for field in cloud.fields],
        "formats": [FIELD_FORMATS[field.datatype] for field in cloud.fields],
        "offsets": [field.offset for field in cloud.fields],
        "itemsize": cloud.point_step,
    }
    points = np.frombuffer(cloud.data, np.dtype(layout))
    return points, np.column_stack([points[name] for name in "xyz"]).astype(float)


def read_pixels(image):
    dtype = {"rgb8": ("u1", 3), "16UC1": "<u2"}[image.encoding]
    assert image.step * image.height == len(image.data)
    pixels = np.frombuffer(image.data, dtype)
    return pixels.reshape(image.height, image.width, *pixels.shape[1:])


def assert_rviz_topics_exist(namespace, topic_types, display_names):
    displays = yaml.safe_load((ROOT / "config/sonic.rviz").read_text())["Visualization Manager"]["Displays"]
    displays_by_name = {display["Name"]: display for display in displays}
    for display in map(displays_by_name.get, display_names):
        expected_type = f"sensor_msgs/msg/{display['Class'].partition('/')[2]}"
        assert topic_types[f"{namespace}/{display['Topic']['Value']}"] == [expected_type]


class HeldSimulation:
    """Holds the clock of `graph`, and rebuilds its world."""

    def __init__(self, graph, scene, *, has_visuals=False):
        self.graph = graph
        self.states = graph.collect_messages("sim/world_state", WorldState, 100)
        self.set_limit(0)
        self.model = build_world_spec(WorldConfig(scene=scene), has_visuals=has_visuals).compile()
        self.data = mujoco.MjData(self.model)
        graph.wait_until(
            lambda: len(self.states) > 3 and self.states[-4].time == self.states[-1].time,
            "the clock to stop",
            lambda: self.set_limit(0),
        )

    def get_time(self):
        return to_nanoseconds(self.states[-1].stamp)

    def set_limit(self, limit):
        stamp = Time(sec=limit // 10**9, nanosec=limit % 10**9)
        self.graph.publish_message("sim/clock_limit", ClockLimit(holder="probe", limit=stamp))

    def advance_time(self, duration):
        limit = self.get_time() + duration
        self.set_limit(limit)
        self.graph.wait_until(lambda: self.get_time() == limit, f"the time {limit} ns")

    def compute_link_pose(self, link, stamp):
        """Set `data` to the state at `stamp`, and return the position and rotation of `link`."""
        self.data.qpos[:] = next(state.qpos for state in self.states if to_nanoseconds(state.stamp) == stamp)
        mujoco.mj_kinematics(self.model, self.data)
        body = self.data.body(link)
        return body.xpos.copy(), Rotation.from_matrix(body.xmat.reshape(3, 3))


class TestLidar:
    @pytest.fixture(scope="class")
    @staticmethod
    def walk(launch_for_class):
        """The messages of a walk of 5 s along an arc."""
        graph = launch_for_class("sim", "--headless", "--lockstep", "--scene", "room", "--sensors", "lidar")
        graph.wait_for_state("active")
        simulation = HeldSimulation(graph, "room")
        clouds = graph.collect_messages("livox/lidar", PointCloud2, 100)
        scans = graph.collect_messages("scan", LaserScan, 100)
        imu_messages = graph.collect_messages("livox/imu", Imu, 1000)
        graph.wait_until(
            lambda: clouds and scans and imu_messages,
            "the lidar",
            lambda: simulation.advance_time(20 * MILLISECOND),
        )
        for _ in range(50):
            graph.publish_message("cmd_vel", Twist(linear=Vector3(x=0.5), angular=Vector3(z=0.4)))
            simulation.advance_time(100 * MILLISECOND)
            graph.wait_until(
                lambda: get_stamps(clouds[-1:]) > simulation.get_time() - 600 * MILLISECOND, "the next cloud"
            )
        graph.wait_until(
            lambda: get_stamps(imu_messages[-1:]) == simulation.get_time(), "the last IMU sample"
        )
        segments = {
            Path(open_file.path.removesuffix("_el"))
            for open_file in graph.find_child("sensors").open_files()
            if open_file.path.startswith("/dev/shm/fast") and "_port" not in open_file.path
        }
        topic_types = dict(graph.node.get_topic_names_and_types())
        graph.wait_for_exit(signal.SIGINT)
        return SimpleNamespace(
            topic_types=topic_types,
            simulation=simulation,
            frame_prefix=graph.namespace[1:],
            clouds=clouds,
            scans=scans,
            imu_messages=imu_messages,
            segments=segments,
        )

    def test_cloud_has_layout_of_livox_driver(self, walk):
        cloud = walk.clouds[-1]
        assert cloud.header.frame_id == f"{walk.frame_prefix}/livox_frame"
        assert (cloud.height, cloud.width, cloud.point_step, cloud.row_step) == (1, 20_000, 26, 520_000)
        points, _ = read_points(cloud)
        assert {name: (dtype.str, offset) for name, (dtype, offset) in points.dtype.fields.items()} == {
            "x": ("<f4", 0),
            "y": ("<f4", 4),
            "z": ("<f4", 8),
            "intensity": ("<f4", 12),
            "tag": ("|u1", 16),
            "line": ("|u1", 17),
            "timestamp": ("<f8", 18),
        }
        assert set(points["line"]) == {0, 1, 2, 3}
        np.testing.assert_allclose(
            points["timestamp"] - get_stamps([cloud]), np.arange(20_000) * 5000, atol=1
        )

    def test_lockstep_skips_no_message(self, walk):
        for messages, period in ((walk.clouds, 100), (walk.scans, 100), (walk.imu_messages, 5)):
            assert len(messages) > 4000 / period
            assert set(np.diff(get_stamps(messages))) == {period * MILLISECOND}

    def test_small_gicp_recovers_path_within_two_percent(self, walk):
        pose = np.eye(4)
        step = np.eye(4)
        estimated_positions = []
        voxel_map = small_gicp.GaussianVoxelMap(0.3)
        for cloud in walk.clouds:
            _, xyz = read_points(cloud)
            source, _ = small_gicp.preprocess_points(xyz[xyz.any(axis=1)], downsampling_resolution=0.1)
            if estimated_positions:
                new_pose = small_gicp.align(voxel_map, source, pose @ step).T_target_source
                step = np.linalg.inv(pose) @ new_pose
                pose = new_pose
            voxel_map.insert(source, pose)
            estimated_positions.append(pose[:3, 3])
        # A cloud that is not deskewed registers near the middle of its sweep.
        true_poses = [
            walk.simulation.compute_link_pose("mid360_link", stamp + 40 * MILLISECOND)
            for stamp in get_stamps(walk.clouds)
        ]
        start_position, start_rotation = true_poses[0]
        true_positions = start_rotation.inv().apply([position - start_position for position, _ in true_poses])
        path_length = np.linalg.norm(np.diff(true_positions[::5], axis=0), axis=1).sum()
        max_error = np.linalg.norm(estimated_positions - true_positions, axis=1).max()
        assert path_length > 1.5
        assert max_error < 0.02 * path_length

    def test_imu_integrates_to_true_rotation_and_gravity_in_g(self, walk):
        stamps = get_stamps(walk.imu_messages)
        first_index = np.flatnonzero(stamps % (20 * MILLISECOND) == 0)[0]
        _, rotation = walk.simulation.compute_link_pose("mid360_link", stamps[first_index])
        world_accelerations = []
        for message in walk.imu_messages[first_index + 1 :]:
            gyro = message.angular_velocity
            accel = message.linear_acceleration
            rotation *= Rotation.from_rotvec(np.array([gyro.x, gyro.y, gyro.z]) * 0.005)
            world_accelerations.append(rotation.apply([accel.x, accel.y, accel.z]))
        _, true_rotation = walk.simulation.compute_link_pose("mid360_link", stamps[-1])
        assert (true_rotation.inv() * rotation).magnitude() < 0.01
        np.testing.assert_allclose(np.mean(world_accelerations, axis=0), (0, 0, 1), atol=0.03)
        assert walk.imu_messages[0].header.frame_id == f"{walk.frame_prefix}/livox_frame"

    def test_scan_returns_are_on_obstacles(self, walk):
        simulation = walk.simulation
        model = simulation.model
        obstacle_ids = np.flatnonzero(
            np.isin(model.geom_group, (0, 2)) & (model.geom_type == mujoco.mjtGeom.mjGEOM_BOX)
        )
        for scan in walk.scans[::5]:
            assert scan.header.frame_id == f"{walk.frame_prefix}/base_footprint"
            stamp = to_nanoseconds(scan.header.stamp)
            _, pelvis_rotation = simulation.compute_link_pose("pelvis", stamp)
            sole_centres = []
            for side in ("left", "right"):
                position, rotation = simulation.compute_link_pose(f"{side}_ankle_roll_link", stamp)
                sole_centres.append(position + rotation.apply((0.035, 0, -0.03)))
            angles = np.linspace(scan.angle_min, scan.angle_max, 360) + pelvis_rotation.as_euler("ZYX")[0]
            offsets = (np.array(scan.ranges) * (np.cos(angles), np.sin(angles))).T
            points = np.mean(sole_centres, axis=0)[:2] + offsets[np.array(scan.ranges) < 3.5]
            # The horizontal distance from each return to each box, all of which are upright or nearly so.
            rotations = simulation.data.geom_xmat[obstacle_ids].reshape(-1, 3, 3)[:, :2, :2]
            local_points = (points - simulation.data.geom_xpos[obstacle_ids, None, :2]) @ rotations
            distances = (
                (np.abs(local_points) - model.geom_size[obstacle_ids, None, :2]).max(axis=2).min(axis=0)
            )
            is_plant = np.linalg.norm(points - simulation.data.body("scene/plant").xpos[:2], axis=1) < 0.4
            assert len(points) > 150
            assert distances[~is_plant].max() < 0.09

    def test_rviz_displays_published_topics(self, walk):
        assert_rviz_topics_exist(f"/{walk.frame_prefix}", walk.topic_types, ("Lidar", "Scan"))

    def test_exit_removes_shared_memory(self, walk):
        assert walk.segments
        assert not any(path.exists() for path in walk.segments)


class TestCameras:
    @pytest.fixture(scope="class")
    @staticmethod
    def rig(launch_for_class):
        """A simulation at the table with the right arm raised, whose clock is stopped."""
        port = find_free_port()
        sensors = ("--sensors", "camera,depth,wrist_cameras", "--camera-port", port)
        graph = launch_for_class("sim", "--headless", "--lockstep", "--scene", "table", *sensors)
        static_qos = QoSProfile(depth=9, durability=LATCHED_QOS.durability)
        static_messages = graph.collect_messages("/tf_static", TFMessage, static_qos)
        graph.wait_for_state("active")
        simulation = HeldSimulation(graph, "table", has_visuals=True)
        arm_target = JointState(
            name=["right_shoulder_pitch_joint", "right_shoulder_roll_joint", "right_elbow_joint"],
            position=[-0.3, 0.0, -0.2],
        )
        for _ in range(20):
            graph.publish_message("sonic/upper_body", arm_target)
            simulation.advance_time(100 * MILLISECOND)

        def get_transforms():
            return {item.child_frame_id: item for message in static_messages for item in message.transforms}

        frames = {f"{graph.namespace[1:]}/{name}" for name in ("camera_link", "camera_color_optical_frame")}
        graph.wait_until(lambda: frames <= get_transforms().keys(), "the static transforms")
        yield SimpleNamespace(graph=graph, simulation=simulation, port=port, transforms=get_transforms())
        graph.wait_for_exit(signal.SIGINT)

    @staticmethod
    def receive_message(rig, topic, message_type):
        """Return the frame that a new subscriber gets while the clock is stopped."""
        messages = rig.graph.collect_messages(topic, message_type, 10)
        return rig.graph.wait_until(lambda: messages, topic)[0]

    @staticmethod
    def compute_frame_pose(rig, header):
        """Return the world pose of a frame, from the published static transforms and the pose of their link."""
        position = np.zeros(3)
        rotation = Rotation.identity()
        frame = header.frame_id
        while frame in rig.transforms:
            offset = rig.transforms[frame].transform.translation
            quat = rig.transforms[frame].transform.rotation
            step_rotation = Rotation.from_quat([quat.x, quat.y, quat.z, quat.w])
            position = step_rotation.apply(position) + np.array((offset.x, offset.y, offset.z))
            rotation = step_rotation * rotation
            frame = rig.transforms[frame].header.frame_id
        link = frame.removeprefix(f"{rig.graph.namespace[1:]}/")
        link_position, link_rotation = rig.simulation.compute_link_pose(link, to_nanoseconds(header.stamp))
        return link_position + link_rotation.apply(position), link_rotation * rotation

    def cast_pixel_rays(self, rig, info, stride):
        """Return the rows, columns, true depths and geom ids of a grid of pixels."""
        origin, rotation = self.compute_frame_pose(rig, info.header)
        rows, columns = np.mgrid[3 : info.height : stride, 3 : info.width : stride].reshape(2, -1)
        rays = np.column_stack((columns, rows, np.ones(len(rows)))) @ np.linalg.inv(info.k.reshape(3, 3)).T
        visible_groups = np.array([1, 1, 1, 0, 0, 0], np.uint8)
        model = rig.simulation.model
        geom_ids = np.empty((len(rays), 1), np.int32)
        head_id = model.body("head_link").id
        # Each ray has a z of 1 in the optical frame, so its parameter at the hit is the depth.
        depths = [
            mujoco.mj_ray(model, rig.simulation.data, origin, ray, visible_groups, 1, head_id, geom_id)
            for ray, geom_id in zip(rotation.apply(rays), geom_ids, strict=True)
        ]
        return rows, columns, np.array(depths), geom_ids[:, 0]

    def receive_image(self, rig, topic):
        image = self.receive_message(rig, topic, Image)
        info = self.receive_message(rig, f"{topic.rpartition('/')[0]}/camera_info", CameraInfo)
        assert (image.header, image.width, image.height) == (info.header, info.width, info.height)
        return read_pixels(image), info

    def assert_colors_match_scene(self, rig, pixels, info):
        rows, columns, _, geom_ids = self.cast_pixel_rays(rig, info, stride=12)
        body_ids = rig.simulation.model.geom_bodyid[geom_ids]
        for body, channel in (("cube", 0), ("bottle", 1)):
            is_on_body = body_ids == rig.simulation.model.body(f"scene/{body}").id
            assert np.count_nonzero(is_on_body) > 5, body
            color = np.median(pixels[rows[is_on_body], columns[is_on_body]], axis=0)
            assert color[channel] > 1.4 * np.delete(color, channel).max(), body

    @pytest.mark.parametrize(
        ("topic", "frame", "horizontal_fov"),
        [
            ("depth/image_rect_raw", "camera_depth_optical_frame", 88.8),
            ("aligned_depth_to_color/image_raw", "camera_color_optical_frame", 54.8),
        ],
    )
    def test_depth_agrees_with_ray_casts_within_one_centimetre(self, rig, topic, frame, horizontal_fov):
        pixels, info = self.receive_image(rig, f"{HEAD}/{topic}")
        assert info.header.frame_id == f"{rig.graph.namespace[1:]}/{frame}"
        assert np.degrees(2 * np.arctan(info.width / 2 / info.k[0])) == pytest.approx(horizontal_fov, abs=0.1)
        rows, columns, depths, geom_ids = self.cast_pixel_rays(rig, info, stride=9)
        errors = np.abs(pixels[rows, columns] / 1000 - depths)
        is_robot = rig.simulation.model.geom_group[geom_ids] == 1
        assert np.ptp(depths) > 1
        assert (
            np.mean(errors > 0.01) < 0.005
        )  # at a silhouette, a pixel and its ray can hit different surfaces
        assert np.count_nonzero(is_robot) > 30
        assert np.mean(errors[is_robot] > 0.01) < 0.05  # in software, decimation moves the robot's silhouette

    def test_color_image_is_rgb(self, rig):
        pixels, info = self.receive_image(rig, f"{HEAD}/color/image_raw")
        assert pixels.shape == (480, 640, 3)
        self.assert_colors_match_scene(rig, pixels, info)

    def test_points_have_position_and_color_of_cube(self, rig):
        cloud = self.receive_message(rig, f"{HEAD}/depth/color/points", PointCloud2)
        points, xyz = read_points(cloud)
        origin, rotation = self.compute_frame_pose(rig, cloud.header)
        rgb = points["rgb"].copy().view(np.uint32)
        is_red = (rgb >> 16 & 255) > 3 * np.maximum(rgb >> 8 & 255, rgb & 255)
        offsets = origin + rotation.apply(xyz[is_red]) - rig.simulation.data.body("scene/cube").xpos
        assert len(offsets) > 1000
        assert np.mean(np.abs(np.abs(offsets).max(axis=1) - 0.03) < 0.003) > 0.9

    @pytest.mark.parametrize(
        ("camera", "side"), [("camera", "right"), ("left_wrist", "left"), ("right_wrist", "right")]
    )
    def test_camera_sees_own_hand(self, rig, camera, side):
        pixels, info = self.receive_image(rig, f"camera/{camera}/color/image_raw")
        rows, columns, _, geom_ids = self.cast_pixel_rays(rig, info, stride=12)
        is_hand = (
            rig.simulation.model.geom_bodyid[geom_ids] == rig.simulation.model.body(f"{side}_rubber_hand").id
        )
        is_grey = np.ptp(pixels[rows, columns], axis=1) < 9  # unlike most of the scene
        assert np.count_nonzero(is_hand) > 20
        assert is_grey[is_hand].mean() > 0.8
        assert is_grey[rig.simulation.model.geom_group[geom_ids] != 1].mean() < 0.2

    def test_zmq_stream_has_upstream_format(self, rig):
        with zmq.Context() as context, context.socket(zmq.SUB) as socket:
            socket.subscribe("")
            socket.connect(f"tcp://127.0.0.1:{rig.port}")
            rig.graph.wait_until(lambda: socket.poll(0), "a ZMQ message")
            (serialized,) = socket.recv_multipart()
        message = msgpack.unpackb(serialized)
        assert (
            list(message["images"])
            == list(message["timestamps"])
            == ["ego_view", "left_wrist", "right_wrist"]
        )
        assert message["timestamps"]["ego_view"] == pytest.approx(time.time(), abs=600)
        images = [PillowImage.open(io.BytesIO(jpeg)) for jpeg in message["images"].values()]
        assert {(image.format, image.size) for image in images} == {("JPEG", (640, 480))}
        info = self.receive_message(rig, f"{HEAD}/color/camera_info", CameraInfo)
        self.assert_colors_match_scene(rig, np.asarray(images[0]), info)

    def test_rviz_displays_published_topics(self, rig):
        topic_types = dict(rig.graph.node.get_topic_names_and_types())
        assert_rviz_topics_exist(
            rig.graph.namespace, topic_types, ("Colour image", "Depth image", "Depth points")
        )

    def test_lockstep_skips_no_frame(self, rig):
        images = rig.graph.collect_messages(f"{HEAD}/color/image_raw", Image, 100)
        rig.graph.wait_until(lambda: images, "the first frame")
        start_time = rig.simulation.get_time()
        rig.simulation.advance_time(300 * MILLISECOND)
        rig.graph.wait_until(lambda: len(images) == 10, "nine more frames")
        assert set(np.diff(get_stamps(images))) <= {20 * MILLISECOND, 40 * MILLISECOND}
        assert get_stamps(images)[0] == start_time
