// Sets up a run's globals, and evaluates to the functions by which the host drives the run.
// Calls wait for their turn in here, so that they count against the script's memory.
(print) => {
    const waiting = [];
    const started = new Map();

    const show = (value) => {
        if (value instanceof Error || typeof value !== "object") {
            return String(value).toWellFormed();
        }
        try {
            return JSON.stringify(value) ?? "undefined";
        } catch (error) {
            return `[${error}]`;
        }
    };
    const log = (...values) => print(values.map(show).join(" "));
    globalThis.console = { log, info: log, warn: log, error: log, debug: log };

    const tool = (name) => (args) =>
        new Promise((resolve, reject) => {
            waiting.push({ name, json: JSON.stringify(args ?? {}) ?? "null", resolve, reject });
        });
    // With a `then`, the object would pass for a promise; with a `toJSON`, printing it would call.
    const isTool = (name) => typeof name === "string" && name !== "then" && name !== "toJSON";
    globalThis.tools = new Proxy({}, { get: (_, name) => (isTool(name) ? tool(name) : undefined) });

    return {
        show,
        next(id) {
            const call = waiting.shift();
            if (call) started.set(id, call);
            return call;
        },
        answer(id, ok, text) {
            const call = started.get(id);
            started.delete(id);
            if (ok) call.resolve(text);
            else call.reject(new Error(text));
        },
    };
};
