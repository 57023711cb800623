"""An Okta receiver as the Powertools tutorial would have it, for the cold-start comparison."""

import hmac
import os

import boto3
from aws_lambda_powertools import Logger, Metrics, Tracer
from aws_lambda_powertools.event_handler import APIGatewayHttpResolver, Response
from aws_lambda_powertools.utilities import parameters
from pydantic import BaseModel

logger, metrics, tracer = Logger(), Metrics(namespace="Textbook"), Tracer()
app, sqs = APIGatewayHttpResolver(), boto3.client("sqs")


class Target(BaseModel):
    id: str
    type: str


class Event(BaseModel):
    uuid: str
    target: list[Target]


@app.post("/okta")
def receive():
    secret = parameters.get_secret(os.environ["HEELER_HOOK_SECRET"], max_age=300)
    if not hmac.compare_digest(app.current_event.headers["authorization"], secret):
        return Response(401)
    events = [Event.model_validate(event) for event in app.current_event.json_body["data"]["events"]]
    entries = [
        {"Id": e.uuid, "MessageGroupId": e.target[0].id, "MessageBody": e.model_dump_json()} for e in events
    ]
    sqs.send_message_batch(QueueUrl=os.environ["HEELER_QUEUE_URL"], Entries=entries)
    return Response(204)


@tracer.capture_lambda_handler
def handler(event, context):
    return app.resolve(event, context)
