// The page for an address that leads nowhere.

import "./controls.js";
import { showDeadEnd } from "./dom.js";

showDeadEnd({ title: "No such page", detail: "The console has nothing at this address." });
