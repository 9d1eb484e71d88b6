// The body of a chat request, from a conversation and the user's settings.

import { toDataUrl } from "../base/files.js";
import { bytes } from "../base/format.js";
import { MAX_REQUEST_BYTES } from "../data/attachments.js";
import { branch } from "../data/conversation.js";
import { settings } from "../data/settings.js";

/** @import { Attachment, Conversation, Message } from "../data/conversation.js" */
/** @import { Properties } from "./state.js" */

/**
 * Media that the model cannot see are only named, so that a conversation can go on with another model.
 * @param {Attachment} attachment
 * @param {Properties} properties
 */
async function partOf({ kind, name, data }, { modalities }) {
  if (kind === "text") {
    const text = await data.text();
    const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
    const fence = "`".repeat(longest + 1);
    return { type: "text", text: `File: ${name}\n${fence}\n${text.replace(/\n$/, "")}\n${fence}\n\n` };
  }
  if (!(kind === "image" ? modalities?.vision : modalities?.video))
    return { type: "text", text: `[The ${kind} ${name} is attached, but you cannot see it.]\n\n` };
  return { type: `${kind}_url`, [`${kind}_url`]: { url: await toDataUrl(data) } };
}

/**
 * @param {Message} message
 * @param {Properties} properties
 */
async function turnOf({ role, content, reasoning, attachments = [] }, properties) {
  if (attachments.length === 0) return { role, content, reasoning_content: reasoning || undefined };
  const parts = await Promise.all(attachments.map((attachment) => partOf(attachment, properties)));
  return { role, content: content ? [...parts, { type: "text", text: content }] : parts };
}

/**
 * With no sampling fields, the server takes the model's published settings for the mode.
 * @param {Properties} properties
 */
const samplingOf = ({ sampling_presets }) =>
  settings.preset === "custom" ? settings.custom : sampling_presets?.[settings.preset];

/**
 * @param {Conversation} conversation
 * @param {Message} reply the message that is to be written
 * @param {Properties} properties of its model
 */
export async function chatRequest(conversation, reply, properties) {
  const history = branch(conversation, reply.parent).filter(
    ({ role, content }) => role === "user" || content,
  );
  const turns = await Promise.all(history.map((message) => turnOf(message, properties)));
  const fields = {
    ...samplingOf(properties),
    model: reply.model,
    messages: conversation.system ? [{ role: "system", content: conversation.system }, ...turns] : turns,
    chat_template_kwargs: { enable_thinking: settings.thinking },
    stream: true,
    return_progress: true,
    timings_per_token: true,
  };
  const body = JSON.stringify(fields);
  const { size } = new Blob([body]);
  if (size > MAX_REQUEST_BYTES)
    throw new Error(
      `With its attachments, this conversation takes ${bytes(size)} to send, and the server takes ` +
        `${bytes(MAX_REQUEST_BYTES)}. Edit a message to remove some, or start a new chat.`,
    );
  return body;
}
