<?xml version="1.0"?>
<openbox_menu xmlns="http://openbox.org/3.4/menu">
  <menu id="root-menu" label="Applications">
    <item label="Files"><action name="Execute"><command>pcmanfm</command></action></item>
    <item label="Editor"><action name="Execute"><command>mousepad</command></action></item>
    <item label="Terminal"><action name="Execute"><command>xterm</command></action></item>
    <item label="LibreOffice"><action name="Execute"><command>libreoffice --nologo</command></action></item>
  </menu>
</openbox_menu>
