// A configuration for each coding agent in docs/clients.md, filled in for this server.

/**
 * @typedef {object} Target
 * @property {string} url with no slash at its end
 * @property {string} model
 * @property {number} context
 * @property {boolean} vision
 * @property {boolean} needsKey
 */

/** @typedef {{place: string, language: string, text: string}} Snippet */
/** @typedef {{snippets: Snippet[], note?: string}} Setup */

/** The key itself is never shown. */
export const KEY_PLACEHOLDER = "YOUR_KEY";

/** Also a string of TOML and of YAML. */
const quoted = JSON.stringify;
/** @param {string} text */
const shellWord = (text) => (/^[\w.:/@+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
/** @type {(place: string, value: object) => Snippet} */
const json = (place, value) => ({ place, language: "json", text: JSON.stringify(value, null, 2) });
/** @type {(place: string, language: string, ...lines: string[]) => Snippet} */
const file = (place, language, ...lines) => ({ place, language, text: lines.join("\n") });
/** @type {(...lines: string[]) => Snippet} */
const command = (...lines) => file("In a terminal", "bash", ...lines);

/**
 * @param {Target} target
 * @returns {Record<string, Setup>} by the agent's name
 */
export function agentSetups({ url, model, context, vision, needsKey }) {
  const api = `${url}/v1`;
  const key = needsKey ? KEY_PLACEHOLDER : "none";
  const output = Math.min(32768, Math.floor(context / 4));
  const input = vision ? ["text", "image"] : ["text"];
  const openAiVariables = `export OPENAI_API_BASE=${shellWord(api)} OPENAI_API_KEY=${key}`;
  const liteLlmName = shellWord(`openai/${model}`);
  return {
    OpenCode: {
      snippets: [
        json("~/.config/opencode/opencode.json", {
          model: `quoll/${model}`,
          provider: {
            quoll: {
              npm: "@ai-sdk/openai-compatible",
              options: { baseURL: api, apiKey: key },
              models: { [model]: { reasoning: true, tool_call: true, limit: { context, output } } },
            },
          },
        }),
      ],
      note: "OpenCode asks for a title while it sends its first request, so keep --parallel above 1.",
    },
    pi: {
      snippets: [
        json("~/.pi/agent/models.json", {
          providers: {
            quoll: {
              baseUrl: api,
              api: "openai-completions",
              apiKey: key,
              models: [{ id: model, reasoning: true, input, contextWindow: context, maxTokens: output }],
            },
          },
        }),
        command(`pi --provider quoll --model ${shellWord(model)}`),
      ],
    },
    "Qwen Code": {
      snippets: [
        json("~/.qwen/settings.json", {
          security: { auth: { selectedType: "openai" } },
          model: { name: model },
          modelProviders: {
            openai: [
              {
                id: model,
                baseUrl: api,
                envKey: "QUOLL_KEY",
                generationConfig: { contextWindowSize: context },
              },
            ],
          },
        }),
        command(`QUOLL_KEY=${key} qwen`),
      ],
      note: "It ends any stream after 900 seconds. Raise QWEN_STREAM_MAX_LIFETIME_MS for longer prompts.",
    },
    Codex: {
      snippets: [
        file(
          "~/.codex/config.toml",
          "toml",
          `model = ${quoted(model)}`,
          'model_provider = "quoll"',
          `model_context_window = ${context}`,
          'sandbox_mode = "workspace-write"',
          'web_search = "disabled"',
          "",
          "[model_providers.quoll]",
          'name = "Quoll"',
          `base_url = ${quoted(api)}`,
          'wire_api = "responses"',
          ...(needsKey ? ['env_key = "QUOLL_KEY"'] : []),
        ),
        command(needsKey ? `QUOLL_KEY=${key} codex` : "codex"),
      ],
    },
    "Claude Code": {
      snippets: [
        command(
          `export ANTHROPIC_BASE_URL=${shellWord(url)} ANTHROPIC_AUTH_TOKEN=${key}`,
          `ANTHROPIC_MODEL=${shellWord(model)} claude`,
        ),
      ],
    },
    Continue: {
      snippets: [
        file(
          "~/.continue/config.yaml",
          "yaml",
          "name: Quoll",
          "version: 1.0.0",
          "schema: v1",
          "models:",
          `  - name: ${quoted(model)}`,
          "    provider: openai",
          `    model: ${quoted(model)}`,
          `    apiBase: ${quoted(api)}`,
          `    apiKey: ${key}`,
          "    roles: [chat, edit, apply]",
          "    capabilities: [tool_use]",
          `    defaultCompletionOptions: {contextLength: ${context}, maxTokens: ${output}}`,
        ),
      ],
    },
    Cursor: {
      snippets: [
        file(
          "Override OpenAI Base URL, in the settings under Models",
          "",
          url.startsWith("https:") ? api : "https://YOUR-HOST/v1",
        ),
        file("The model to add", "", model),
      ],
      note:
        "Cursor sends requests from its own servers, so it needs an HTTPS address that the internet " +
        "reaches. Start Quoll with --api-key, and give Cursor that as the OpenAI API key.",
    },
    aider: {
      snippets: [
        json("~/.aider.model.metadata.json", {
          [`openai/${model}`]: {
            max_input_tokens: context - output,
            max_output_tokens: output,
            litellm_provider: "openai",
            mode: "chat",
          },
        }),
        command(openAiVariables, `aider --model ${liteLlmName}`),
      ],
    },
    "mini-swe-agent": {
      snippets: [
        command(
          openAiVariables,
          `MSWEA_CONFIGURED=true MSWEA_COST_TRACKING=ignore_errors mini -m ${liteLlmName}`,
        ),
      ],
    },
  };
}
