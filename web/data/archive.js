// Export and import. An import checks the whole file first, and then only adds.

import { fromDataUrl, toDataUrl } from "../base/files.js";
import { MEDIA_TYPES } from "./attachments.js";
import { FORMAT_VERSION, newId } from "./conversation.js";
import { addConversations, listConversations, openConversation } from "./library.js";

/** @import { Attachment, Conversation, Message } from "./conversation.js" */
/** @typedef {[expected: string, accepts: (value: any) => boolean]} Rule */

const FORMAT = "quoll.conversations";

/** @param {Conversation} conversation */
async function toJson(conversation) {
  const encode = async (/** @type {Attachment} */ file) => ({ ...file, data: await toDataUrl(file.data) });
  const messages = conversation.messages.map(async (message) => ({
    ...message,
    attachments: message.attachments && (await Promise.all(message.attachments.map(encode))),
  }));
  return { ...conversation, messages: await Promise.all(messages) };
}

/** @param {string[]} ids */
export async function exportConversations(ids) {
  const parts = [];
  for (const id of ids) {
    const conversation = await openConversation(id);
    if (conversation) parts.push(parts.length ? ",\n" : "", JSON.stringify(await toJson(conversation)));
  }
  const opening = `{"format":"${FORMAT}","version":${FORMAT_VERSION},"conversations":[\n`;
  return new Blob([opening, ...parts, "\n]}\n"], { type: "application/json" });
}

/** @param {any} value */
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @type {Rule} */
const TEXT = ["a string", (value) => typeof value === "string"];
/** @type {Rule} */
const ID = [
  "up to 64 letters, digits, - and _",
  (value) => typeof value === "string" && /^[\w-]{1,64}$/.test(value),
];
/** @type {Rule} */
const TIME = ["milliseconds since 1970", (value) => Number.isInteger(value) && value >= 0 && value < 8e15];
/** @type {Rule} */
const LIST = ["a list", Array.isArray];
/** @type {Rule} */
const NUMBERS = [
  "an object of numbers",
  (value) => isObject(value) && Object.values(value).every(Number.isFinite),
];
/** @type {(...values: string[]) => Rule} */
const oneOf = (...values) => [`one of ${values.join(", ")}`, (value) => values.includes(value)];
/** @type {(rule: Rule) => Rule} */
const optional = ([expected, accepts]) => [expected, (value) => value === undefined || accepts(value)];

/**
 * @param {any} value
 * @param {string} place where it is in the file
 * @param {Record<string, Rule>} rules
 */
function check(value, place, rules) {
  if (!isObject(value)) throw new Error(`${place} must be an object.`);
  for (const [name, [expected, accepts]] of Object.entries(rules))
    if (!accepts(value[name])) throw new Error(`${place}.${name} must be ${expected}.`);
}

/**
 * @param {any} json
 * @param {string} place
 * @returns {Attachment}
 */
function parseAttachment(json, place) {
  check(json, place, { kind: oneOf(...Object.keys(MEDIA_TYPES)), name: TEXT, data: TEXT });
  const data = fromDataUrl(json.data);
  if (!data || !MEDIA_TYPES[/** @type {Attachment["kind"]} */ (json.kind)].test(data.type))
    throw new Error(`${place}.data must be a data URL in base64, with a media type for ${json.kind}.`);
  return { ...json, data };
}

/**
 * @param {any} json
 * @param {string} place
 * @param {Map<string, Message>} earlier
 * @returns {Message}
 */
function parseMessage(json, place, earlier) {
  check(json, place, {
    id: ID,
    parent: ["null or the id of an earlier message", (id) => id === null || earlier.has(id)],
    role: oneOf("user", "assistant"),
    created: TIME,
    content: TEXT,
    attachments: optional(LIST),
    reasoning: optional(TEXT),
    model: optional(TEXT),
    ending: optional(oneOf("complete", "length", "stopped", "interrupted", "failed")),
    error: optional(TEXT),
    stats: optional(NUMBERS),
  });
  if (earlier.has(json.id)) throw new Error(`${place}.id is that of an earlier message.`);
  if (json.created <= (earlier.get(json.parent)?.created ?? -1))
    throw new Error(`${place}.created must be later than its parent's.`);
  /** @type {unknown[] | undefined} */
  const files = json.attachments;
  return {
    ...json,
    attachments: files?.map((file, i) => parseAttachment(file, `${place}.attachments[${i}]`)),
  };
}

/**
 * @param {any} json
 * @param {string} place
 * @returns {Conversation}
 */
function parseConversation(json, place) {
  check(json, place, { id: ID, title: TEXT, created: TIME, updated: TIME, system: TEXT, messages: LIST });
  const messages = new Map();
  for (const [i, entry] of json.messages.entries()) {
    const message = parseMessage(entry, `${place}.messages[${i}]`, messages);
    messages.set(message.id, message);
  }
  check(json, place, { leaf: ["the id of one of its messages", (id) => messages.has(id)] });
  return { ...json, messages: [...messages.values()] };
}

/** @param {string} text */
function parseArchive(text) {
  let json;
  try {
    json = JSON.parse(text);
  } catch {
    throw new Error("It is not JSON, or it is cut short.");
  }
  if (json?.format !== FORMAT || !Number.isInteger(json.version) || !Array.isArray(json.conversations))
    throw new Error("It is not a file of conversations that Quoll exported.");
  if (json.version !== FORMAT_VERSION)
    throw new Error(
      `It has format version ${json.version}, and this Quoll reads ${FORMAT_VERSION}. Update Quoll.`,
    );
  return /** @type {unknown[]} */ (json.conversations).map((entry, i) =>
    parseConversation(entry, `conversations[${i}]`),
  );
}

/**
 * Equal for conversations that differ in nothing but their id and the branch that is shown.
 * @param {Conversation} conversation
 */
async function contentOf(conversation) {
  const { id, leaf, messages, ...rest } = await toJson(conversation);
  messages.sort((a, b) => (a.id < b.id ? -1 : 1));
  const inOrder = (/** @type {string} */ _, /** @type {any} */ value) =>
    isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  return JSON.stringify({ ...rest, messages }, inOrder);
}

/**
 * Adds the file's conversations, but for those that are here already. One that has the id of a different
 * conversation gets a new id, so both remain.
 * @param {Blob} file
 */
export async function importConversations(file) {
  const incoming = parseArchive(await file.text());
  const headings = await listConversations();
  const taken = new Set(headings.map(({ id }) => id));

  /** @param {Conversation} conversation */
  async function isHere(conversation) {
    for (const { id } of headings.filter(({ created }) => created === conversation.created)) {
      const ours = await openConversation(id);
      if (ours && (await contentOf(ours)) === (await contentOf(conversation))) return true;
    }
    return false;
  }

  const added = [];
  for (const conversation of incoming) {
    if (await isHere(conversation)) continue;
    if (taken.has(conversation.id)) conversation.id = newId();
    taken.add(conversation.id);
    added.push(conversation);
  }
  await addConversations(added);
  return { added: added.length, skipped: incoming.length - added.length };
}
