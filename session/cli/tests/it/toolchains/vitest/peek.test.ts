import { test } from "vitest";
import { peek } from "./peek";

test("peeks", () => peek(".env"));
