// The user's conversations: one object for each in use, kept in step with the database and other tabs.

import { Signal } from "../base/signal.js";
import * as database from "./database.js";

/** @import { Conversation, Heading, Message } from "./conversation.js" */

/**
 * @typedef {object} Match
 * @property {Heading} heading
 * @property {string} [message] the id of the message that has the text, unless only the title has it
 * @property {[string, string, string]} [excerpt] before the text, the text, and after it
 */

/** @type {Map<string, Conversation>} */
const opened = new Map();
const otherTabs = new BroadcastChannel("quoll.conversations");

/** The ids of conversations that a reply is being written to, whose objects must not be replaced. */
export const busy = new Set();
export const libraryChanged = new Signal();

otherTabs.onmessage = (/** @type {MessageEvent<string>} */ { data: id }) => {
  if (!busy.has(id)) opened.delete(id);
  libraryChanged.emit();
};

/** @param {string} [id] */
function announce(id) {
  otherTabs.postMessage(id);
  libraryChanged.emit();
}

/** Newest first. */
export const listConversations = async () =>
  (await database.readHeadings()).sort((a, b) => b.updated - a.updated);

/** @param {string} id */
export async function openConversation(id) {
  const stored = opened.has(id) ? undefined : await database.readConversation(id);
  if (stored && !opened.has(id)) opened.set(id, stored);
  return opened.get(id);
}

/**
 * If this fails, the conversation can still be used until the page closes.
 * @param {Conversation} conversation
 * @param {...Message} changed
 */
export async function saveConversation(conversation, ...changed) {
  opened.set(conversation.id, conversation);
  await database.writeConversation(conversation, changed);
  announce(conversation.id);
}

/** @param {Conversation[]} conversations */
export async function addConversations(conversations) {
  await database.addConversations(conversations);
  announce();
}

/** @param {string} id */
export async function deleteConversation(id) {
  await database.deleteConversation(id);
  opened.delete(id);
  announce(id);
}

/**
 * @param {string} text
 * @param {RegExp} pattern
 * @returns {Match["excerpt"]}
 */
function excerptOf(text, pattern) {
  const match = pattern.exec(text);
  if (!match) return undefined;
  const start = Math.max(match.index - 24, 0);
  const end = match.index + match[0].length;
  return [(start ? "…" : "") + text.slice(start, match.index), match[0], text.slice(end, end + 80)];
}

/**
 * The conversations whose title, messages or names of files have this text, in any case and on any branch.
 * @param {string} query
 * @returns {Promise<Match[]>}
 */
export async function searchConversations(query) {
  const pattern = new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+"), "i");
  const found = new Map();
  const newestLast = (await database.readAllMessages()).sort((a, b) => a.created - b.created);
  for (const { conversation, id, content, attachments = [] } of newestLast) {
    const excerpt = excerptOf([content, ...attachments.map(({ name }) => name)].join(" "), pattern);
    if (excerpt) found.set(conversation, { message: id, excerpt });
  }
  return (await listConversations())
    .filter(({ id, title }) => found.has(id) || pattern.test(title))
    .map((heading) => ({ heading, ...found.get(heading.id) }));
}
