"""The one WSGI app: the API and the board. Azure's HTTP functions and `serve` both run it."""

from flask import Flask, Response

from orchestrator.app import App
from orchestrator.parsing.limits import NOTE_LENGTH_MAX
from orchestrator.services.simulated import SimulatedContext
from orchestrator.web import access, api, board, errors, reader_status, sign_in

BODY_BYTES_MAX = 2**20  # A route that takes more says so.


def create_app(app: App, *, local: bool = False) -> Flask:
    """`local` says that only this machine can connect, so that with no key set, none is asked for."""
    flask = Flask(__name__, static_url_path="/plain")
    flask.config.update(MAX_CONTENT_LENGTH=BODY_BYTES_MAX, PROVIDE_AUTOMATIC_OPTIONS=False)
    flask.extensions["orchestrator"] = access.WebContext.of(app, local=local)
    flask.jinja_env.globals.update(
        who=access.caller, may_operate=access.may_operate, note_length_max=NOTE_LENGTH_MAX
    )
    flask.jinja_env.globals["simulated"] = simulated = isinstance(app.context, SimulatedContext)
    if simulated:
        flask.after_request(_mark_simulated)
    flask.before_request(access.guard)
    flask.after_request(access.add_headers)
    flask.register_error_handler(Exception, errors.answer)
    for blueprint in (api.blueprint, sign_in.blueprint, board.blueprint, reader_status.blueprint):
        flask.register_blueprint(blueprint)
    return flask


def _mark_simulated(response: Response) -> Response:
    response.headers["X-Simulated"] = "true"
    return response
