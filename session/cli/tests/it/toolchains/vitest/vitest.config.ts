import { defineConfig } from "vitest/config";

// To load this file, Vite writes a bundle of it into the project.
export default defineConfig({ test: { include: ["*.test.ts"] } });
