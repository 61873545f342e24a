@echo off
rem Called by the other .cmd scripts, with an extra: sets ROOT and VENV, and installs the checkout if need be.
for %%F in ("%~dp0..") do set "ROOT=%%~fF"
set "VENV=%ROOT%\.venv"
if defined TENSORBUS_VENV set "VENV=%TENSORBUS_VENV%"
set TENSORBUS_VENV=
py -3 --version >nul 2>&1
if not errorlevel 1 if not defined PYTHON set "PYTHON=py"
if not defined PYTHON set "PYTHON=python"
"%PYTHON%" "%ROOT%\scripts\set_up_windows.py" "%VENV%" %1
