"""Every older name, and what became of it. Targets are named by text, so that nothing is imported until it is used."""


def _each(names: str, advice: str, within: str = "") -> dict[str, str]:
    return {within + name: advice for name in names.split()}


_DECORATORS = "FlockRegistry flock_callable flock_component flock_tool flock_type get_registry"
_ROUTERS = ("agent", "conditional", "default", "feedback", "list_generator", "llm")

MODULES: dict[str, dict[str, str]] = {
    # Release 0.1.
    "flock.engine.chat": {"flock.messages": "*"},
    **{f"flock.engine.{n}": {f"flock.{n}": "*"} for n in ("errors", "events", "handoff", "limits", "media", "results")},
    **{f"flock.engine.{n}": {"flock.extend": "*"} for n in ("agent", "context", "evaluator", "signature", "tool")},
    # flock-core.
    **{f"flock.routers.{name}": {} for name in _ROUTERS},
    **{f"flock.routers.{name}.{name}_router": {f"flock.routers.{name}": "*"} for name in _ROUTERS},
    "flock.cli.utils": {"flock.compat.console": "print_header print_subheader print_success print_warning"},
    "flock.core": {"flock.compat.registry": _DECORATORS, "flock.compat.configs": "FlockModuleConfig"},
    "flock.core.context": {},
    "flock.core.context.context": {"flock": "FlockContext"},
    "flock.core.flock": {"flock": "Flock"},
    "flock.core.flock_agent": {"flock": "FlockAgent"},
    "flock.core.flock_factory": {"flock": "FlockFactory"},
    "flock.core.flock_module": {"flock": "FlockModule", "flock.compat.configs": "FlockModuleConfig"},
    "flock.core.flock_registry": {"flock.compat.registry": _DECORATORS},
    "flock.core.flock_router": {"flock": "FlockRouter HandOffRequest", "flock.compat.configs": "FlockRouterConfig"},
    "flock.core.logging": {"flock.compat.console": "configure_logging"},
    "flock.core.logging.formatters": {},
    "flock.core.logging.formatters.themes": {"flock.compat.console": "OutputTheme"},
    "flock.core.logging.logging": {"flock.compat.console": "FlockLogger configure_logging get_logger"},
    "flock.evaluators.declarative": {},
    "flock.evaluators.declarative.declarative_evaluator": {
        "flock.evaluators": "DeclarativeEvaluator",
        "flock.compat.configs": "DeclarativeEvaluatorConfig",
    },
}
"""The older modules that still import, each with the names that it takes from today's. Parents are listed too."""

_BATCH = "Give run_batch(agent, rows) whole rows; `flockctl run --inputs FILE --out FILE` reads and writes files."
_CLI = "Use the command `flockctl`."
_CONTEXT = "Use the context's `state`, `inputs`, `history`, `outputs(agent)` and `deps`."
_DSPY = "Use flock.evaluators.DSPyEvaluator."
_EVALUATE = "Use flock.evaluation.evaluate(flock, rows)."
_EVALUATOR = "Subclass flock.evaluators.Evaluator, and write evaluate(agent, inputs, context)."
_HOOKS = "Write the hooks of a flock.FlockModule."
_LOGURU = "Use loguru's `logger`."
_MCP = "Give the agent the tools of flock.tools.mcp_tools(...)."
_MEMORY = "Use run(session=...) for a conversation, and `tools` over a store of your own for facts."
_ONE_TOOL_LIST = "Choose the agent's `tools` when you build it."
_PRINT = "Flock prints nothing by itself: print the result, or use `flockctl run`."
_SCHEDULE = "Call `flockctl run` from cron or another scheduler."
_SERVE = "Use flock.serve.FlockApp(flock) or `flockctl serve`; `flockctl view` shows runs in a browser."
_STEPS = "Every model call and tool call, with its time and cost, is in result.run.steps."
_TEMPORAL = "Use Flock(temporal=...), and start workers with `flockctl worker`."
_TOOLS = "Use flock.tools.search, flock.tools.scrape and flock.tools.run_python. Any typed function is a tool."
_TRACES = "Set an OpenTelemetry tracer provider, and Flock sends its spans there."
_YAML = "Use flock.definitions.save_flock and flock.definitions.load_flock."

REMOVED: dict[str, str] = {
    **_each("adapter evaluators.memory evaluators.zep", _MEMORY, "flock."),
    **_each("enterprise_memory mem0 mem0_async memory zep", _MEMORY, "flock.modules."),
    **_each(
        "config constants create_agent create_flock execute_flock load_agent load_examples load_flock "
        "load_release_notes loaded_flock_cli manage_agents registry_management runner settings view_results "
        "yaml_editor",
        _CLI,
        "flock.cli.",
    ),
    **_each(
        "create_progress create_task_table get_file_metadata print_error print_file_stats",
        "Use the package `rich`.",
        "flock.cli.utils.",
    ),
    "flock.config": "Pass settings to flock.Flock and flock.Model, or set $FLOCK_MODEL.",
    **_each("core.api webapp", _SERVE, "flock."),
    **_each("config flock_scheduler", _SCHEDULE, "flock.core."),
    **_each(
        "context_manager context_vars context.AgentDefinition context.AgentRunRecord", _CONTEXT, "flock.core.context."
    ),
    **_each("core.evaluation evaluators.test", _EVALUATE, "flock."),
    "flock.core.execution": "Use flock.Flock.run and flock.Flock.run_batch.",
    **_each("flock_evaluator FlockEvaluator FlockEvaluatorConfig", _EVALUATOR, "flock.core."),
    **_each("core.interpreter core.tools", _TOOLS, "flock."),
    **_each("enum_builder theme_builder themed_formatter", _PRINT, "flock.core.logging.formatters."),
    **_each("span_middleware telemetry telemetry_exporter trace_and_logged", _TRACES, "flock.core.logging."),
    "flock.core.logging.live_capture": _LOGURU,
    **_each(
        "DummyLogger ImmediateFlushSink PrintAndFlushSink color_for_category custom_format get_current_trace_id "
        "get_default_severity get_module_loggers in_workflow_context truncate_for_logging",
        _LOGURU,
        "flock.core.logging.logging.",
    ),
    "flock.main": _CLI,
    "flock.mcp": _MCP,
    **_each(
        "mcp flock_server_manager FlockMCPClientBase FlockMCPClientManagerBase FlockMCPServerBase "
        "FlockMCPServerConfig FlockMCPToolBase",
        _MCP,
        "flock.core.",
    ),
    "flock.core.mixin": _DSPY,
    "flock.core.serialization": _YAML,
    "flock.core.util": "Use flock.definitions.load_flock to load a flock, and run(output=MyModel) to fill a class.",
    "flock.di": "Pass your services as Flock(deps=...), and read context.deps.",
    "flock.modules.assertion": "Use flock.modules.AssertionCheckerModule(rules).",
    "flock.modules.callback": _HOOKS,
    "flock.modules.output": _PRINT,
    "flock.modules.performance": _STEPS,
    "flock.platform": _TRACES,
    "flock.routers.agent.handoff_agent": "Use flock.agents.HandoffAgent.",
    **_each(
        "azure_tools code_tools file_tools github_tools markdown_tools system_tools text_tools web_tools zendesk_tools",
        _TOOLS,
        "flock.tools.",
    ),
    "flock.workflow": _TEMPORAL,
}
"""The older modules, and names in them, that no longer import, each with its replacement."""

_SAVING = (
    "to_dict to_json to_yaml to_yaml_file to_msgpack to_msgpack_file to_pickle to_pickle_file "
    "from_dict from_json from_yaml from_yaml_file from_msgpack from_msgpack_file from_pickle from_pickle_file"
)
REMOVED_MEMBERS: dict[str, dict[str, str]] = {
    "Flock": {
        **_each(f"{_SAVING} load_from_file", _YAML),
        **_each("add_server servers", _MCP),
        **_each("evaluate evaluate_async inspect prepare_benchmark", _EVALUATE),
        **_each("serve start_api", _SERVE),
        "start_cli": _CLI,
    },
    "FlockAgent": {
        **_each(_SAVING, _YAML),
        **_each("run run_async run_temporal", "Use Flock().run(agent, inputs)."),
        **_each("get_enabled_modules get_module remove_module", "Read or assign agent.modules, which is a sequence."),
        **_each("initialize on_error terminate", _HOOKS),
        **_each("resolve_callables resolved_description", "Read agent.description, which is text."),
        "set_model": "Assign agent.model.",
    },
    "FlockContext": _each(
        "add_agent_definition deepcopy from_dict get_agent_definition get_agent_history get_last_agent_name "
        "get_most_recent_value next_input_for record resolve to_dict",
        _CONTEXT,
    ),
    "FlockFactory": {
        **_each("create_mcp_server SSEParams StdioParams StreamableHttpParams WebsocketParams", _MCP),
        "create_scheduled_agent": _SCHEDULE,
    },
}
"""The methods that flock-core's classes had and ours lack, each with its replacement."""

_AGENT_IGNORED = {
    **_each("enable_rich_tables no_output output_theme print_context", _PRINT),
    **_each("alert_latency_threshold_ms include_reasoning include_thought_process", _STEPS),
    "max_retries": "Use Model(name, max_retries=...).",
    "stream": "Iterate over Flock.stream(...) to see text as it arrives.",
    "use_cache": "Flock(cache=True) turns the cache on, for all of a flock's agents.",
    "wait_for_input": "To wait for a person, hand off to a flock.agents.HumanAgent.",
    "write_to_file": "Flock(journal=...) keeps every output.",
}
IGNORED_OPTIONS: dict[str, dict[str, str]] = {
    "Flock": {
        "enable_logging": 'Call loguru.logger.enable("flock").',
        "local_debug": "A run is local unless you give Flock(temporal=...).",
        "show_flock_banner": "There is no banner.",
    },
    "FlockAgent": _AGENT_IGNORED,
    "DeclarativeEvaluator": {"name": "An evaluator needs no name."},
    "DeclarativeEvaluatorConfig": {
        **_AGENT_IGNORED,
        "model": "The agent's model is asked: set `model` on the agent or the flock.",
        "max_tool_calls": "Set `max_turns` on the agent.",
    },
    "router": {
        "name": "A router needs no name.",
        "registry": "A router chooses among the agents of its flock.",
        "with_output": _PRINT,
        **_each("context_state_prefix retry_count_context_key_prefix", "A router's counts belong to the run."),
    },
    "run": {"box_result": "A result is read both by key and by attribute."},
    "run_batch": {"box_results": "Each outcome has a `result`.", "silent_mode": _PRINT},
}
"""By what takes them, the keywords that have no effect and warn once."""

REPLACED_OPTIONS: dict[str, dict[str, str]] = {
    "Flock": {
        **_each("enable_temporal temporal_config temporal_start_in_process_worker", _TEMPORAL),
        "enable_opik": _TRACES,
        "servers": _MCP,
    },
    "FlockAgent": {
        "max_tool_calls": "Use `max_turns`.",
        "production_tools": _ONE_TOOL_LIST,
        "servers": _MCP,
        "temporal_activity_config": "Use `task_queue`, and Flock(limits=...) for timeouts.",
    },
    "DeclarativeEvaluatorConfig": _each("kwargs override_evaluator_type", _DSPY),
    "run": {
        "agent": "Use `start_agent`.",
        "agents": "Use Flock(agents=...) or add_agent.",
        **_each("context memo", "Pass values in `input`, and objects as `deps`."),
        "servers": _MCP,
        "use_production_tools": _ONE_TOOL_LIST,
    },
    "run_batch": {
        "batch_inputs": "Use `inputs`.",
        **_each("delimiter hide_columns input_mapping static_inputs write_to_csv", _BATCH),
        **_each("max_workers parallel", "Use `concurrency`."),
        "return_errors": "Each outcome has a `result` or an `error`.",
        "use_temporal": _TEMPORAL,
    },
}
"""By what took them, the keywords that are refused, each with its replacement."""
