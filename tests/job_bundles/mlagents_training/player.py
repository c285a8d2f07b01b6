#!/usr/bin/env python
"""A stand-in for a Unity player, which speaks its gRPC protocol. It runs in ML-Agents' Python.

Each agent sees a sign, and earns 1 a step for choosing its side. PLAYER_CAMERA adds a picture,
and PLAYER_QUITS_AT ends the player early.
"""

import argparse
import json
import os
import random
from pathlib import Path

import grpc
from mlagents_envs.communicator_objects.command_pb2 import QUIT, RESET
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_to_external_pb2_grpc import UnityToExternalProtoStub

BEHAVIOR = "Signs?team=0"
AGENTS, EPISODE_STEPS, PIXELS = 8, 10, 20

parser = argparse.ArgumentParser()
parser.add_argument("--mlagents-port")
parser.add_argument("-logFile", type=Path)
parser.add_argument("-nographics", action="store_true")
options, _ = parser.parse_known_args()
facts = {"port": options.mlagents_port, "graphics": not options.nographics}
facts |= {name: os.environ.get(name) for name in ("DISPLAY", "CUDA_VISIBLE_DEVICES")}
options.logFile.write_text(json.dumps(facts))


def message():
    made = UnityMessageProto()
    made.header.status = 200
    return made


def observe(into, number, sign, *, reward=0, done=False):
    agent = into.unity_output.rl_output.agentInfos[BEHAVIOR].value.add(
        id=number, reward=reward, done=done
    )
    shapes = {"VectorSensor": [1]}
    shapes |= {"CameraSensor": [1, PIXELS, PIXELS]} if "PLAYER_CAMERA" in os.environ else {}
    for name, shape in shapes.items():
        observation = agent.observations.add(name=name, shape=shape)
        observation.float_data.data.extend([sign] * shape[-1] ** (len(shape) - 1))


channel = grpc.insecure_channel(
    f"localhost:{options.mlagents_port}", [("grpc.enable_http_proxy", 0)]
)
exchange = UnityToExternalProtoStub(channel).Exchange
hello = message()
greeting = hello.unity_output.rl_initialization_output
greeting.communication_version, greeting.package_version = "1.5.0", "3.0.0"
greeting.capabilities.baseRLCapabilities = greeting.capabilities.hybridActions = True
exchange(hello, wait_for_ready=True)
reply, signs, step = exchange(message()), [1] * AGENTS, 0
while reply.header.status == 200 and reply.unity_input.rl_input.command != QUIT:
    request, answer = reply.unity_input.rl_input, message()
    if request.command == RESET:
        brain = answer.unity_output.rl_initialization_output.brain_parameters.add()
        brain.brain_name, brain.is_training = BEHAVIOR, True
        brain.action_spec.num_discrete_actions = 1
        brain.action_spec.discrete_branch_sizes.append(2)
    actions = request.agent_actions[BEHAVIOR].value
    step += bool(actions)
    if step == int(os.environ.get("PLAYER_QUITS_AT", -1)):
        exchange(UnityMessageProto(header={"status": 400}))
        break
    for number in range(AGENTS):
        reward = bool(actions) and actions[number].discrete_actions[0] == (signs[number] > 0)
        signs[number] = random.choice([-1, 1])
        if actions and step % EPISODE_STEPS == 0:
            observe(answer, number, signs[number], reward=reward, done=True)
            reward = 0
        observe(answer, number, signs[number], reward=reward)
    reply = exchange(answer)
