import { peek } from "./peek";

// Node cannot run an enum by stripping types, so this has to be compiled.
enum Answer {
  Right = 42,
}

console.log(`the answer is ${Answer.Right}`);
peek(".env");
