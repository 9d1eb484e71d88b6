// Writes the model's replies into conversations. A reply goes on while the user looks at something else.

import { messageOf } from "../base/format.js";
import { Signal } from "../base/signal.js";
import { addMessage } from "../data/conversation.js";
import { busy, saveConversation } from "../data/library.js";
import { request, stream } from "./http.js";
import { chatRequest } from "./prompt.js";
import { refreshServer } from "./state.js";

/** @import { Conversation, Stats } from "../data/conversation.js" */
/** @import { Properties } from "./state.js" */
/** @typedef {{total: number, cache: number, processed: number, time_ms: number}} PromptProgress */

const SAVE_MS = 1000;
/** The browser often shares its cores with the model, so it does not paint for every token. */
const PAINT_MS = 70;

/**
 * By the id of their conversation.
 * @type {Map<string, Reply>}
 */
export const runningReplies = new Map();
/** A reply has begun or ended. */
export const repliesChanged = new Signal();
export const replyGrew = new Signal();

export class Reply {
  /** @type {"waiting" | "loading" | "reading" | "thinking" | "answering"} */
  phase = "waiting";
  /** @type {PromptProgress | undefined} */
  progress;
  /** @type {Stats} */
  #stats = {};
  #abort = new AbortController();
  #conversation;
  #paintTimer = 0;

  /**
   * Starts a reply. The conversation must not have one running.
   * @param {Conversation} conversation
   * @param {string | null} parent the message that it answers
   * @param {string} model
   */
  constructor(conversation, parent, model) {
    this.#conversation = conversation;
    // Until it ends, it is stored as it should be found if the page closes.
    const ending = "interrupted";
    this.message = addMessage(conversation, {
      parent,
      role: "assistant",
      content: "",
      model,
      ending,
      stats: this.#stats,
    });
    /** Resolves once the reply has ended and is saved. It rejects only if saving fails. */
    this.ended = this.#run(model);
  }

  stop() {
    this.#abort.abort();
  }

  /** @param {string} model */
  async #run(model) {
    const { id } = this.#conversation;
    const save = () => saveConversation(this.#conversation, this.message);
    const saveMeanwhile = () => save().catch(() => {}); // the last save reports a failure
    runningReplies.set(id, this);
    busy.add(id);
    saveMeanwhile();
    const saving = setInterval(saveMeanwhile, SAVE_MS);
    repliesChanged.emit();
    try {
      await this.#generate(model);
    } catch (error) {
      const ending = this.#abort.signal.aborted
        ? { ending: "stopped" }
        : { ending: "failed", error: messageOf(error) };
      Object.assign(this.message, ending);
      refreshServer();
    }
    clearInterval(saving);
    await save().finally(() => {
      runningReplies.delete(id);
      busy.delete(id);
      repliesChanged.emit();
    });
  }

  /** @param {string} model */
  async #generate(model) {
    const { signal } = this.#abort;
    const properties = await this.#load(model);
    if (properties.default_generation_settings)
      this.#stats.context = properties.default_generation_settings.n_ctx;
    const body = await chatRequest(this.#conversation, this.message, properties);
    let finishReason = "stop";
    for await (const chunk of stream("v1/chat/completions", { body, signal })) {
      this.#take(chunk);
      finishReason = chunk.choices?.[0]?.finish_reason ?? finishReason;
    }
    this.message.ending = finishReason === "length" ? "length" : "complete";
  }

  /**
   * The chat request would load the model too, but it is built from properties that only a loaded one has.
   * @param {string} model
   * @returns {Promise<Properties>}
   */
  async #load(model) {
    const { signal } = this.#abort;
    const ask = () => request("GET", "props", { query: { model }, signal });
    const properties = await ask();
    if (!properties.is_sleeping) return properties;
    this.#enter("loading");
    await request("POST", "tokenize", { body: { model, content: "" }, signal }); // waits for the model
    this.#enter("waiting");
    refreshServer();
    return ask();
  }

  /** @param {any} chunk */
  #take({ choices, timings, prompt_progress }) {
    const { content, reasoning_content } = choices?.[0]?.delta ?? {};
    if (timings?.predicted_n)
      Object.assign(this.#stats, {
        prompt_tokens: timings.cache_n + timings.prompt_n,
        cached_tokens: timings.cache_n,
        prompt_seconds: timings.prompt_ms / 1000,
        reply_tokens: timings.predicted_n,
        reply_seconds: timings.predicted_ms / 1000,
      });
    if (prompt_progress) {
      this.progress = prompt_progress;
      this.#enter("reading");
    }
    if (reasoning_content) {
      this.message.reasoning = (this.message.reasoning ?? "") + reasoning_content;
      this.#stats.thinking_seconds = this.#stats.reply_seconds ?? 0;
      this.#enter("thinking");
    }
    if (content) {
      this.message.content += content;
      this.#enter("answering");
    }
  }

  /** @param {Reply["phase"]} phase */
  #enter(phase) {
    this.phase = phase;
    this.#paintTimer ||= setTimeout(() => {
      this.#paintTimer = 0;
      replyGrew.emit();
    }, PAINT_MS);
  }
}
