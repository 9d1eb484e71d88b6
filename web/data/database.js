// Conversations in IndexedDB. Each message is a record of its own, so that saving a growing reply is cheap
// and two tabs cannot overwrite each other's messages.

import { FORMAT_VERSION } from "./conversation.js";

/** @import { Conversation, Heading, Message } from "./conversation.js" */
/** @typedef {Message & {conversation: string}} MessageRecord */

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** @type {Promise<IDBDatabase> | undefined} */
let connection;

async function connect() {
  try {
    const request = indexedDB.open("quoll", FORMAT_VERSION);
    request.onupgradeneeded = () => {
      request.result.createObjectStore("conversations", { keyPath: "id" });
      request.result.createObjectStore("messages", { keyPath: ["conversation", "id"] });
    };
    const database = await resultOf(request);
    database.onclose = database.onversionchange = () => {
      database.close();
      connection = undefined;
    };
    return database;
  } catch (cause) {
    const isNewer = cause instanceof DOMException && cause.name === "VersionError";
    throw new Error(
      isNewer
        ? "A newer Quoll wrote this browser's conversations. They are untouched; update Quoll to use them."
        : "This browser does not let the page store conversations, so they last only until it closes.",
      { cause },
    );
  }
}

/**
 * Runs `work` in one transaction, which has been committed when this resolves.
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(headings: IDBObjectStore, messages: IDBObjectStore) => Promise<T>} work
 */
async function transact(mode, work) {
  const transaction = (await (connection ??= connect())).transaction(["conversations", "messages"], mode);
  const committed = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () =>
      reject(
        transaction.error?.name === "QuotaExceededError"
          ? new Error("The browser's storage is full. Export some conversations, and delete them.")
          : (transaction.error ?? new Error("The browser's storage failed.")),
      );
  });
  const done = work(transaction.objectStore("conversations"), transaction.objectStore("messages"));
  return (await Promise.all([done, committed]))[0];
}

/** An array sorts after every string. */
const messagesOf = (/** @type {string} */ id) => IDBKeyRange.bound([id], [id, []]);

/** @returns {Promise<Heading[]>} */
export const readHeadings = () => transact("readonly", (headings) => resultOf(headings.getAll()));

/** @returns {Promise<MessageRecord[]>} */
export const readAllMessages = () => transact("readonly", (_, messages) => resultOf(messages.getAll()));

/**
 * @param {string} id
 * @returns {Promise<Conversation | undefined>}
 */
export function readConversation(id) {
  return transact("readonly", async (headings, messages) => {
    const heading = await resultOf(headings.get(id));
    /** @type {MessageRecord[]} */
    const records = await resultOf(messages.getAll(messagesOf(id)));
    records.sort((a, b) => a.created - b.created);
    return heading && { ...heading, messages: records.map(({ conversation, ...message }) => message) };
  });
}

/**
 * Writes the heading, the messages in `changed`, and any others that are missing: because they are new, an
 * earlier write failed, or another tab has deleted the conversation.
 * @param {Conversation} conversation
 * @param {Message[]} changed
 */
export function writeConversation({ messages: all, ...heading }, changed) {
  return transact("readwrite", async (headings, messages) => {
    const keys = /** @type {string[][]} */ (await resultOf(messages.getAllKeys(messagesOf(heading.id))));
    const stored = new Set(keys.map(([, id]) => id));
    headings.put(heading);
    for (const message of all)
      if (changed.includes(message) || !stored.has(message.id)) messages.put({ ...message, conversation: heading.id });
  });
}

/**
 * Adds all of them, or none if an id is taken.
 * @param {Conversation[]} conversations
 */
export function addConversations(conversations) {
  return transact("readwrite", async (headings, messages) => {
    for (const { messages: all, ...heading } of conversations) {
      headings.add(heading);
      for (const message of all) messages.add({ ...message, conversation: heading.id });
    }
  });
}

/** @param {string} id */
export function deleteConversation(id) {
  return transact("readwrite", async (headings, messages) => {
    headings.delete(id);
    messages.delete(messagesOf(id));
  });
}
