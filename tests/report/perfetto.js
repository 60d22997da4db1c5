// Runs the WebAssembly build of Perfetto's trace processor in a stand-in for a web worker.
// The argument is Perfetto's engine_bundle.js. Requests come from stdin, and replies go to stdout.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const bundle = process.argv[2];
const beside = (name) => fs.readFileSync(path.join(path.dirname(bundle), path.basename(name)));

const worker = vm.createContext({
  WorkerGlobalScope: {},
  location: { href: "" },
  XMLHttpRequest: class {
    open(_, name) {
      this.response = beside(name);
    }
    send() {}
  },
  console: new console.Console(process.stderr),
  ...{ crypto, performance, setTimeout, TextDecoder, Uint8Array },
});
worker.self = worker;
vm.runInContext(fs.readFileSync(bundle, "utf8"), worker);

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
setTimeout(() => port.onmessage({ data: fs.readFileSync(0) }));
