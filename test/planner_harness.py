"""Start a planner in a child process, and interact with it over ROS."""

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from spinning import collect_messages, spin_for, spin_until

from cbsp_ros.msg import ActionOutcome, CandidateScores, SelectedAction
from cbsp_ros.ros import PlannerClient
from cbsp_ros.ros.common.messages import fill_message

LATCHED_HISTORY_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
DISCOVERY_DELAY = 0.3  # seconds for the other process to discover an endpoint that has already discovered it


class PlannerHarness:
    def __init__(self, node, spawn_process):
        self.node = node
        self.spawn_process = spawn_process
        self.default_parameters = {"stale_after": 0, "closure_timeout": 0.2}
        self.client = PlannerClient(node)
        self.decisions = self.collect_messages(SelectedAction, "selected_action", LATCHED_HISTORY_QOS)
        self.scores = self.collect_messages(CandidateScores, "candidate_scores", LATCHED_HISTORY_QOS)
        self.outcomes = self.collect_messages(ActionOutcome, "action_outcome")
        self.diagnostics = self.collect_messages(DiagnosticArray, "/diagnostics")

    def collect_messages(self, message_class, topic, qos=100):
        return collect_messages(self.node, message_class, topic, qos)

    def start_planner(self, *ros_args, **parameters):
        arguments = ["--ros-args", *ros_args]
        for name, value in (self.default_parameters | parameters).items():
            arguments += ["-p", f"{name}:={value}"]
        self.process = self.spawn_process("planner", *arguments)
        return self.process

    def spin_until(self, condition):
        return spin_until(self.node, condition)

    def spin_for(self, duration):
        spin_for(self.node, duration)

    def wait_for_decision(self, status="SELECTED", reason="", **fields):
        """Wait until the newest decision has this status and these fields, and its reason contains `reason`."""
        fields["status"] = getattr(SelectedAction, status)

        def is_match():
            decision = self.decisions[-1]
            return reason in decision.reason and all(getattr(decision, name) == value for name, value in fields.items())

        self.spin_until(lambda: self.decisions and is_match())
        return self.decisions[-1]

    def wait_for_rejection(self, action_id, reason):
        """Wait until the newest scores reject the action with a text that contains `reason`."""

        def get_rejection():
            return dict(zip(self.scores[-1].ids, self.scores[-1].rejections)).get(action_id, "")

        self.spin_until(lambda: self.scores and reason in get_rejection())

    def call_service(self, service_class, name, request=None):
        client = self.node.create_client(service_class, name)
        self.spin_until(client.service_is_ready)
        self.spin_for(DISCOVERY_DELAY)  # a response to a client that the server has not discovered is lost
        future = client.call_async(request or service_class.Request())
        self.spin_until(future.done)
        return future.result()

    def set_parameter(self, name, value):
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        return self.call_service(SetParameters, "cbsp_planner/set_parameters", request).results[0]

    def request_transition(self, transition_id):
        request = fill_message(ChangeState.Request(), {"transition": {"id": transition_id}})
        return self.call_service(ChangeState, "cbsp_planner/change_state", request).success

    def publish_once(self, message_class, topic, fields, qos=1):
        """Publish one message as soon as the topic has a subscriber, and return the publisher."""
        publisher = self.node.create_publisher(message_class, topic, qos)
        self.spin_until(publisher.get_subscription_count)
        self.spin_for(DISCOVERY_DELAY)
        publisher.publish(fill_message(message_class(), fields))
        return publisher
