// A session's folder, or one of its files.

import { call } from "./api.js";
import { onSubmit } from "./controls.js";
import { saveAs } from "./dom.js";
import { keepLive } from "./page.js";

onSubmit("download", async ({ form: { dataset } }) => {
  saveAs(dataset.name, await call("GET", dataset.path, { read: "blob" }));
});

keepLive();
